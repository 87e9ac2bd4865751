// Uses JetStream through the C client, on the server at NATS_URL. It frees nothing.
#include <nats/nats.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PATIENCE 30000
#define COUNT 200
#define REQUIRE(holds) require(holds, #holds, __LINE__)
#define OK(call) require((call) == NATS_OK, #call, __LINE__)

static jsCtx *js;

static void require(int holds, const char *what, int line) {
  if (!holds) {
    fprintf(stderr, "line %d: %s: %s\n", line, what, nats_GetLastError(NULL));
    exit(1);
  }
}

static void require_order(natsMsg *m, int number) {
  jsMsgMetaData *about;
  OK(natsMsg_GetMetaData(&about, m));
  REQUIRE(strcmp(natsMsg_GetSubject(m), "orders.new") == 0);
  REQUIRE(about->Sequence.Stream == number && atoi(natsMsg_GetData(m)) == number);
}

static void publish(void) {
  jsStreamConfig config;
  jsStreamConfig_Init(&config);
  config.Name = "ORDERS";
  config.Subjects = (const char *[]){"orders.>"};
  config.SubjectsLen = 1;
  OK(js_AddStream(NULL, js, &config, NULL, NULL));
  for (int i = 1; i <= COUNT; i++) {
    char body[16];
    OK(js_PublishAsync(js, "orders.new", body, sprintf(body, "%d", i), NULL));
  }
  OK(js_PublishAsyncComplete(js, NULL));

  jsPubOptions options;
  jsErrCode code;
  jsPubOptions_Init(&options);
  options.ExpectLastSeq = 1;
  REQUIRE(js_Publish(NULL, js, "orders.new", "", 0, &options, &code) != NATS_OK && code == JSStreamWrongLastSequenceErr);
  natsMsg *m;
  OK(js_GetLastMsg(&m, js, "ORDERS", "orders.new", NULL, NULL));
  REQUIRE(natsMsg_GetSequence(m) == COUNT);
}

static void pull(void) {
  natsSubscription *sub;
  natsMsgList list;
  OK(js_PullSubscribe(&sub, js, "orders.new", "workers", NULL, NULL, NULL));
  for (int next = 1; next <= COUNT;) {
    OK(natsSubscription_Fetch(&list, sub, 64, PATIENCE, NULL));
    for (int i = 0; i < list.Count; i++) {
      require_order(list.Msgs[i], next++);
      OK(natsMsg_AckSync(list.Msgs[i], NULL, NULL));
    }
  }
  REQUIRE(natsSubscription_Fetch(&list, sub, 2, 200, NULL) == NATS_TIMEOUT);
  jsConsumerInfo *info;
  OK(js_GetConsumerInfo(&info, js, "ORDERS", "workers", NULL, NULL));
  REQUIRE(info->AckFloor.Stream == COUNT && info->NumAckPending == 0 && info->NumPending == 0);
}

// push reads the whole stream through an ordered consumer, or else a durable one in a queue group.
static void push(bool ordered) {
  jsSubOptions options;
  jsSubOptions_Init(&options);
  options.Ordered = ordered;
  options.Queue = ordered ? NULL : "group";
  natsSubscription *sub;
  OK(js_SubscribeSync(&sub, js, "orders.new", NULL, &options, NULL));
  for (int i = 1; i <= COUNT; i++) {
    natsMsg *m;
    OK(natsSubscription_NextMsg(&m, sub, PATIENCE));
    require_order(m, i);
    if (!ordered) OK(natsMsg_Ack(m, NULL));
  }
  OK(natsSubscription_Unsubscribe(sub));
}

static void bucket(void) {
  kvConfig config;
  kvConfig_Init(&config);
  config.Bucket = "settings";
  config.History = 5;
  kvStore *kv;
  OK(js_CreateKeyValue(&kv, js, &config));
  uint64_t revision;
  OK(kvStore_CreateString(&revision, kv, "colour", "blue"));
  OK(kvStore_UpdateString(NULL, kv, "colour", "green", revision));
  REQUIRE(kvStore_UpdateString(NULL, kv, "colour", "red", revision) != NATS_OK);
  kvEntry *entry;
  OK(kvStore_Get(&entry, kv, "colour"));
  REQUIRE(strcmp(kvEntry_ValueString(entry), "green") == 0);
  kvEntryList history;
  OK(kvStore_History(&history, kv, "colour", NULL));
  REQUIRE(history.Count == 2);

  kvWatcher *watcher;
  OK(kvStore_WatchAll(&watcher, kv, NULL));
  OK(kvWatcher_Next(&entry, watcher, PATIENCE));
  REQUIRE(kvEntry_Revision(entry) == 2);
  OK(kvWatcher_Next(&entry, watcher, PATIENCE));
  REQUIRE(entry == NULL);
  OK(kvStore_Delete(kv, "colour"));
  OK(kvWatcher_Next(&entry, watcher, PATIENCE));
  REQUIRE(kvEntry_Operation(entry) == kvOp_Delete);
  REQUIRE(kvStore_Get(&entry, kv, "colour") == NATS_NOT_FOUND);
  OK(js_DeleteKeyValue(js, "settings"));
}

int main(void) {
  natsConnection *conn;
  jsOptions options;
  jsOptions_Init(&options);
  options.Wait = PATIENCE;
  OK(natsConnection_ConnectTo(&conn, getenv("NATS_URL")));
  OK(natsConnection_JetStream(&js, conn, &options));
  publish();
  pull();
  push(true);
  push(false);
  bucket();
  OK(js_PurgeStream(js, "ORDERS", NULL, NULL));
  OK(js_DeleteStream(js, "ORDERS", NULL, NULL));
  return 0;
}
