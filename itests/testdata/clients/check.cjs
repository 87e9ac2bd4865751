// Uses JetStream through the Node client, on the server at NATS_URL.
const assert = require("node:assert/strict");
const { randomBytes } = require("node:crypto");
const { after, before, test } = require("node:test");
const { connect, headers, nanos } = require("@nats-io/transport-node");
const { jetstream, jetstreamManager } = require("@nats-io/jetstream");
const { Kvm } = require("@nats-io/kv");
const { Objm } = require("@nats-io/obj");

const timeout = 30_000;
let nc, js, jsm;

before(async () => {
  nc = await connect({ servers: process.env.NATS_URL });
  js = jetstream(nc, { timeout });
  jsm = await jetstreamManager(nc, { timeout });
});
after(() => nc.close());

// take returns the first so many of an iterator's items, each as pick gives it.
async function take(items, count, pick) {
  const taken = [];
  for await (const item of items) {
    if (taken.push(await pick(item)) === count) break;
  }
  return taken;
}

// filled makes a stream with the bodies 1 to count, under NAME.odd and NAME.even.
async function filled(name, count, config = {}) {
  await jsm.streams.add({ name, subjects: [`${name}.>`], ...config });
  const bodies = Array.from({ length: count }, (_, i) => `${i + 1}`);
  await Promise.all(bodies.map((body) => js.publish(`${name}.${body % 2 ? "odd" : "even"}`, body)));
  return bodies;
}

const text = (m) => m.string();
const acked = async (m) => (await m.ackAck()) && m.string();

test("streams", { timeout }, async () => {
  await filled("S", 6, { allow_direct: true });
  assert.equal((await jsm.getAccountInfo()).streams, 1);
  assert.equal(await jsm.streams.find("S.odd"), "S");
  assert.deepEqual((await jsm.streams.info("S", { subjects_filter: ">" })).state.subjects, { "S.odd": 3, "S.even": 3 });
  assert.equal((await jsm.streams.update("S", { max_msgs: 5 })).config.max_msgs, 5);
  assert.equal((await jsm.streams.getMessage("S", { last_by_subj: "S.odd" })).seq, 5);
  assert.equal(await jsm.streams.getMessage("S", { seq: 1 }), null);
  assert.equal((await jsm.direct.getMessage("S", { seq: 2 })).string(), "2");
  assert.deepEqual(await take(await jsm.direct.getBatch("S", { seq: 3, batch: 3 }), 9, text), ["3", "4", "5"]);
  assert.deepEqual(await take(await jsm.direct.getLastMessagesFor("S", { multi_last: ["S.>"] }), 9, text), ["5", "6"]);
  assert.ok(await jsm.streams.deleteMessage("S", 3));
  assert.equal((await jsm.streams.purge("S", { filter: "S.even" })).purged, 3);
  assert.equal((await jsm.streams.list().next())[0].state.messages, 1);
  assert.ok(await jsm.streams.delete("S"));
  await assert.rejects(jsm.streams.info("S"), { name: "StreamNotFoundError" });
});

test("publishing", { timeout }, async () => {
  await filled("P", 0);
  const own = headers();
  own.set("Colour", "blue");
  assert.equal((await js.publish("P.a", "1", { msgID: "one", headers: own })).seq, 1);
  assert.ok((await js.publish("P.a", "1", { msgID: "one" })).duplicate);
  assert.equal((await js.publish("P.b", "2", { expect: { streamName: "P", lastMsgID: "one", lastSequence: 1, lastSubjectSequence: 0 } })).seq, 2);
  await assert.rejects(js.publish("P.a", "3", { expect: { lastSequence: 1 } }), { code: 10071 });
  assert.equal((await jsm.streams.getMessage("P", { seq: 1 })).header.get("Colour"), "blue");
});

test("a pull consumer", { timeout }, async () => {
  const bodies = await filled("PULL", 300);
  await jsm.consumers.add("PULL", { durable_name: "d", ack_policy: "explicit", ack_wait: nanos(60_000) });
  const consumer = await js.consumers.get("PULL", "d");
  const first = await consumer.next();
  assert.deepEqual([first.subject, first.seq, first.info.pending], ["PULL.odd", 1, 299]);
  first.working();
  first.nak();
  const again = await consumer.next();
  assert.deepEqual([again.seq, again.info.deliveryCount], [1, 2]);
  again.term("no use");
  assert.deepEqual(await take(await consumer.fetch({ max_messages: 9 }), 9, acked), bodies.slice(1, 10));
  assert.deepEqual(await take(await consumer.consume({ max_messages: 50 }), 290, acked), bodies.slice(10));
  assert.equal(await consumer.next({ expires: 1000 }), null);
  const info = await consumer.info();
  assert.deepEqual([info.num_pending, info.num_ack_pending, info.ack_floor.stream_seq], [0, 0, 300]);
  assert.ok((await jsm.consumers.pause("PULL", "d", new Date(Date.now() + 60_000))).paused);
  assert.ok(!(await jsm.consumers.resume("PULL", "d")).paused);
  assert.equal((await jsm.consumers.update("PULL", "d", { max_deliver: 3 })).config.max_deliver, 3);
  assert.equal((await jsm.consumers.list("PULL").next()).length, 1);
  assert.ok(await consumer.delete());
});

test("fetching by bytes from a work queue", { timeout }, async () => {
  const bodies = await filled("WORK", 20, { retention: "workqueue" });
  await jsm.consumers.add("WORK", { durable_name: "d", ack_policy: "explicit" });
  const consumer = await js.consumers.get("WORK", "d");
  assert.deepEqual(await take(await consumer.consume({ max_bytes: 500 }), 20, acked), bodies);
});

test("an ordered consumer", { timeout }, async () => {
  const bodies = await filled("ORDERED", 200);
  const consumer = await js.consumers.get("ORDERED", { filter_subjects: ["ORDERED.even"] });
  assert.deepEqual(await take(await consumer.fetch({ max_messages: 10 }), 10, text), bodies.filter((b) => b % 2 === 0).slice(0, 10));
  const all = await js.consumers.get("ORDERED", { opt_start_seq: 101 });
  assert.deepEqual(await take(await all.consume({ max_messages: 20 }), 100, text), bodies.slice(100));
});

test("a push consumer in a queue group", { timeout }, async () => {
  const bodies = await filled("PUSH", 50);
  await jsm.consumers.add("PUSH", { durable_name: "d", ack_policy: "explicit", deliver_subject: "pushed", deliver_group: "g", max_ack_pending: 5 });
  const consumer = await js.consumers.getPushConsumer("PUSH", "d");
  assert.deepEqual(await take(await consumer.consume(), 50, acked), bodies);
});

test("a key-value store", { timeout }, async () => {
  const kv = await new Kvm(js).create("settings", { history: 5 });
  const watch = await kv.watch({ key: "colour" });
  const revision = await kv.create("colour", "blue");
  await assert.rejects(kv.create("colour", "red"));
  await kv.update("colour", "green", revision);
  await assert.rejects(kv.update("colour", "red", revision));
  await kv.put("size", "large");
  assert.equal((await kv.get("colour")).string(), "green");
  assert.deepEqual(await take(watch, 2, text), ["blue", "green"]);
  assert.deepEqual(await take(await kv.history({ key: "colour" }), 9, text), ["blue", "green"]);
  await kv.delete("size");
  assert.deepEqual(await take(await kv.keys(), 9, (key) => key), ["colour"]);
  await kv.purge("colour");
  assert.equal((await kv.get("colour")).operation, "PURGE");
  assert.equal((await kv.status()).values, 3);
  assert.ok(await kv.destroy());
});

test("an object store", { timeout }, async () => {
  const store = await new Objm(js).create("files");
  const data = randomBytes(5 << 20);
  await store.putBlob({ name: "large" }, data);
  assert.ok(data.equals(await store.getBlob("large")));
  assert.deepEqual((await store.list()).map((info) => info.size), [data.length]);
  await store.delete("large");
  assert.equal(await store.getBlob("large"), null);
  assert.ok((await store.seal()).sealed);
  assert.ok(await store.destroy());
});
