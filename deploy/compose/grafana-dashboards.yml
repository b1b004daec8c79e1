apiVersion: 1
providers:
  - name: gapwatch
    type: file
    options:
      path: /etc/grafana/dashboards
