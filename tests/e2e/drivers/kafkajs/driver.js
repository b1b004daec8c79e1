// The KafkaJS driver; clients.py has the contract.
const { Kafka, logLevel } = require('kafkajs')

const [bootstrap, topic, groupId, clientId, reset, isolation, count, idleMs] = process.argv.slice(2)

/** @param {Error} error */
const report = error => console.log(`error ${error.name}: ${error.message}`.replaceAll('\n', ' '))

async function main() {
  const kafka = new Kafka({ brokers: bootstrap.split(','), logLevel: logLevel.NOTHING, ...(clientId !== '-' && { clientId }) })
  const consumer = kafka.consumer({ groupId, maxWaitTimeInMs: 500, readUncommitted: isolation === 'uncommitted' })
  const next = new Map()
  let handled = 0
  /** @type {NodeJS.Timeout | undefined} */
  let idleTimer

  const stopping = new AbortController()
  const stop = () => stopping.abort()
  const stopped = new Promise(resolve => stopping.signal.addEventListener('abort', resolve))
  process.stdin.on('end', stop).resume()

  consumer.on(consumer.events.GROUP_JOIN, ({ payload }) => {
    if (!idleTimer && payload.memberAssignment[topic]?.length) {
      console.log('assigned')
      idleTimer = setTimeout(stop, Number(idleMs))
    }
  })
  // A crash is how KafkaJS surfaces an error. After one without a restart, the consumer cannot even commit.
  consumer.on(consumer.events.CRASH, ({ payload }) => {
    report(payload.error)
    if (!payload.restart) stop()
  })

  await consumer.connect()
  await consumer.subscribe({ topics: [topic], fromBeginning: reset === 'earliest' })
  await consumer.run({
    autoCommit: false,
    eachMessage: async ({ partition, message, pause }) => {
      if (stopping.signal.aborted) return void pause()
      console.log(`record ${partition} ${message.offset} ${message.value ?? ''}`)
      next.set(partition, { topic, partition, offset: String(BigInt(message.offset) + 1n) })
      idleTimer?.refresh()
      if (++handled === Number(count)) stop()
    },
  })

  await stopped
  clearTimeout(idleTimer)
  if (next.size) await consumer.commitOffsets([...next.values()]).catch(report)
  await consumer.disconnect()
}

// A restart that KafkaJS has scheduled would otherwise outlive the disconnect.
main().then(() => process.stdout.write('', () => process.exit(0)))
