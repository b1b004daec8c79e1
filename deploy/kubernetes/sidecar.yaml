# gapwatch beside one application, which then shares no proxy with any other. Needs Kubernetes 1.29.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: billing
spec:
  selector:
    matchLabels: {app: billing}
  template:
    metadata:
      labels: {app: billing}
    spec:
      containers:
        - name: billing
          image: billing:1.0
          env:
            - {name: KAFKA_BOOTSTRAP_SERVERS, value: "127.0.0.1:19092"}
      # An init container that keeps running starts before the application and stops after it.
      initContainers:
        - name: gapwatch
          image: gapwatch:0.1.0
          restartPolicy: Always
          args:
            - run
            - --bootstrap=kafka:9092
            - --listen=127.0.0.1:19092
            - --admin=0.0.0.0:9469
            - --data-dir=/var/lib/gapwatch
            - --workers=1
            - --log-format=json
          env:
            # Every pod's application comes from 127.0.0.1, so pods that share a client id would be one consumer.
            - name: GAPWATCH_LOOPBACK_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            # Without PostgreSQL, findings go with the pod.
            - name: GAPWATCH_POSTGRES_URL
              valueFrom:
                secretKeyRef: {name: gapwatch, key: postgres-url, optional: true}
            - name: GAPWATCH_ADMIN_TOKEN
              valueFrom:
                secretKeyRef: {name: gapwatch, key: admin-token, optional: true}
          ports:
            - {name: gapwatch, containerPort: 9469}
          startupProbe:
            httpGet: {path: /readyz, port: gapwatch}
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: gapwatch}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 50m, memory: 64Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: gapwatch, mountPath: /var/lib/gapwatch}
      volumes:
        - {name: gapwatch, emptyDir: {}}
