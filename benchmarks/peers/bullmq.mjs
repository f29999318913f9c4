// BullMQ as a contender. `send` and `bulk` print the seconds that they took.
import { writeFileSync } from "node:fs";
import { Queue, Worker } from "bullmq";

const BULK_SIZE = 1000;
const WARM_UP_JOBS = 3000;
const CONCURRENCY = Number(process.env.BULLMQ_CONCURRENCY ?? 1000);

const { BENCHMARK_URL, BENCHMARK_SIZE, BENCHMARK_LEDGER } = process.env;
const size = Number(BENCHMARK_SIZE);
const url = new URL(BENCHMARK_URL);
const connection = { host: url.hostname, port: Number(url.port) };

async function send(queue, count) {
  for (let number = 0; number < count; number++) await queue.add("work", { number });
}

async function bulk(queue, count) {
  for (let first = 0; first < count; first += BULK_SIZE) {
    const length = Math.min(BULK_SIZE, count - first);
    await queue.addBulk(Array.from({ length }, (_, at) => ({ name: "work", data: { number: first + at } })));
  }
}

async function time(fill) {
  const options = { connection, defaultJobOptions: { removeOnComplete: true } };
  const [scratch, queue] = [new Queue("scratch", options), new Queue("work", options)];
  // Gives the JIT compiler its chance.
  await fill(scratch, WARM_UP_JOBS);
  await scratch.obliterate();
  await queue.waitUntilReady();
  const began = performance.now();
  await fill(queue, size);
  console.log((performance.now() - began) / 1000);
  await Promise.all([scratch.close(), queue.close()]);
}

function work() {
  // The layout of ledger.py. Node cannot map a file, so it is written now and then.
  const ledger = Buffer.alloc(size * 9);
  const save = () => writeFileSync(BENCHMARK_LEDGER, ledger, { flag: "r+" });
  const record = async ({ data: { number } }) => {
    ledger.writeDoubleLE((performance.timeOrigin + performance.now()) / 1000, number * 8);
    ledger[size * 8 + number] += 1;
  };
  new Worker("work", record, { connection, concurrency: CONCURRENCY });
  setInterval(save, 200);
}

await { send: () => time(send), bulk: () => time(bulk), work }[process.argv[2]]();
