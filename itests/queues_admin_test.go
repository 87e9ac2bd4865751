package itests

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/wire"
)

func TestQueuesAreAdministered(t *testing.T) {
	t.Parallel()
	administerQueues(t, Partitions(3))
}

// At level 1, requests reach another node's primary by a different way. Only a cluster that
// the first release founded is at that level.
func TestQueuesAreAdministeredAtLevel1(t *testing.T) {
	t.Parallel()
	dir, _ := fixtures[0].unpackChecked(t)
	administerQueues(t, inFolder(dir), Configure(func(config *broker.Config) { config.HoldLevel = true }))
}

func administerQueues(t *testing.T, options ...Option) {
	plainCases(t, map[string]func(*testing.T, *Cluster){
		"create gives the defaults":       createGivesTheDefaults,
		"create is good on every node":    createReachesEveryNode,
		"bad requests are refused":        badAdminRequestsAreRefused,
		"a subject has one queue":         subjectsNeverOverlap,
		"update changes what it gives":    updateChangesWhatItGives,
		"purge and delete":                purgeAndDelete,
		"groups come and go":              groupsComeAndGo,
		"a group is paused and resumed":   groupsPause,
		"the dead are retried or dropped": theDeadAreManaged,
		"peek consumes nothing":           peekConsumesNothing,
		"list comes in pages":             listComesInPages,
	}, append(options, NATSConfig("max_payload: 1MB"))...)
}

func createGivesTheDefaults(t *testing.T, c *Cluster) {
	q := newPlainQueue(t, c.Conn, "")
	var raw json.RawMessage
	require.NoError(t, q.admin("queue.create", `{"ack_wait":"30000ms","groups":["default"]}`, &raw))
	partition := q.info().Partition
	require.JSONEq(t, fmt.Sprintf(`{
		"name":%q, "partition":%d, "primary":%q, "messages":0, "bytes":0, "last_seq":0, "first_seq":1, "retained":0, "group_count":1,
		"groups":[{"name":"default","ready":0,"delayed":0,"in_flight":0,"blocked":0,"dead":0,"oldest_age":"0s","paused":false,"filters":[]}],
		"subjects":[], "dedup_window":"2m", "max_age":"0s", "max_messages":0, "max_bytes":0,
		"retain":"0s", "when_full":"drop_confirmed", "max_per_subject":0, "keep_unmatched":false,
		"ack_wait":"30s", "backoff":[], "max_unconfirmed":10000, "max_deliveries":0, "rate":"none", "on_dead":"release"
	}`, q.name, partition, c.Status().Partitions[partition].Primary), string(raw))
	requireRefusal(t, q.admin("queue.create", `{"ack_wait":"31s"}`, nil), wire.CodeQueueExists, q.name)
}

func createReachesEveryNode(t *testing.T, c *Cluster) {
	var conns []*nats.Conn
	for _, n := range c.Nodes {
		conns = append(conns, c.Via(n.URL()).Conn)
	}
	for i := range 18 {
		q := newPlainQueue(t, conns[i%3], "")
		for j := range conns {
			q.conn = conns[(i/3+j)%3]
			require.Equal(t, uint64(j+1), q.put("").Seq)
			require.Equal(t, uint64(j+1), q.info().Messages)
		}
	}
}

func badAdminRequestsAreRefused(t *testing.T, c *Cluster) {
	q := newPlainQueue(t, c.Conn, "")
	for _, bad := range []struct {
		subject, request string
		code             wire.Code
		mention          string
	}{
		{"queue.create.a.b", "", wire.CodeBadName, "a.b"},
		{"queue.create.é", "", wire.CodeBadName, "é"},
		{"queue.create." + strings.Repeat("x", 129), "", wire.CodeBadName, "128"},
		{"queue.create", "", wire.CodeBadName, "<queue>"},
		{"queue.create.bad", `{"max_msgs":1}`, wire.CodeBadRequest, "max_msgs"},
		{"queue.create.bad", `{"groups":[{"name":"g","max_age":"1s"}]}`, wire.CodeBadRequest, "max_age"},
		{"queue.create.bad", `{"ack_wait":30}`, wire.CodeBadRequest, "ack_wait"},
		{"queue.create.bad", `{"ack_wait":"0s"}`, wire.CodeBadSettings, "ack_wait"},
		{"queue.create.bad", `{"groups":["a","a"]}`, wire.CodeBadSettings, "twice"},
		{"queue.create.bad", `{"subjects":["*.x"]}`, wire.CodeBadSettings, "literal"},
		{"queue.create.bad", `{"subjects":["hf.x"]}`, wire.CodeBadSettings, "hf.>"},
		{"queue.create.bad", `{"subjects":["_INBOX.x"]}`, wire.CodeBadSettings, "reserved"},
		{"queue.create.bad", `{"subjects":["$SYS.x"]}`, wire.CodeBadSettings, "reserved"},
		{"queue.create.bad", `{`, wire.CodeBadRequest, "JSON"},
		{"queue.create.bad", strings.Repeat(" ", 270_000), wire.CodeTooLarge, "262144"},
		{"queue.peek.bad", strings.Repeat(" ", 70_000), wire.CodeTooLarge, "65536"},
		{"queue.info.bad", "", wire.CodeNoQueue, "bad"},
		{"queue.update.bad", "", wire.CodeNoQueue, "bad"},
		{"queue.purge.bad", "", wire.CodeNoQueue, "bad"},
		{"queue.delete.bad", "", wire.CodeNoQueue, "bad"},
		{"queue.rename.Q", "", wire.CodeUnknownOperation, "rename"},
		{"queue.info.Q", `{"verbose":true}`, wire.CodeBadRequest, "verbose"},
		{"queue.purge.Q", `{"keep":1}`, wire.CodeBadRequest, "keep"},
		{"queue.delete.Q", `{"if_empty":true}`, wire.CodeBadRequest, "if_empty"},
		{"queue.update.Q", `{"groups":["x"]}`, wire.CodeBadSettings, "groups"},
		{"queue.update.Q", `{"max_bytes":-1}`, wire.CodeBadSettings, "max_bytes"},
		{"queue.peek.Q", `{"group":"nonesuch"}`, wire.CodeNoGroup, "nonesuch"},
		{"queue.peek.Q", `{"limit":1001}`, wire.CodeLimit, "1000"},
		{"group.add.Q", "", wire.CodeBadName, "<group>"},
		{"group.add.Q.g", `{"from":"then"}`, wire.CodeBadRequest, "then"},
		{"group.add.Q.default", `{"max_deliveries":1}`, wire.CodeGroupExists, "default"},
		{"group.update.Q.default", `{"max_unconfirmed":0}`, wire.CodeBadSettings, "max_unconfirmed"},
		{"group.pause.Q.nonesuch", "", wire.CodeNoGroup, "nonesuch"},
		{"dead.list.Q.nonesuch", "", wire.CodeNoGroup, "nonesuch"},
		{"dead.retry.Q.nonesuch", `{"all":true}`, wire.CodeNoGroup, "nonesuch"},
		{"dead.discard.Q.default", "", wire.CodeBadRequest, "seqs"},
		{"backup.open", `{"partition":3}`, wire.CodeNoPartition, "3"},
		{"backup.read", `{"session":"x"}`, wire.CodeConflict, "session"},
		{"restore.page.bad", "\x01", wire.CodeBadRequest, "malformed"},
	} {
		m := &nats.Msg{Subject: "hf.admin." + strings.Replace(bad.subject, "Q", q.name, 1), Data: []byte(bad.request)}
		requireRefusal(t, plainRequest(c.Conn, m, nil), bad.code, bad.mention)
	}
	require.NoError(t, q.admin("queue.create", "", nil), "the queue has been changed")
}

func subjectsNeverOverlap(t *testing.T, c *Cluster) {
	results := make([]error, 6)
	var racers sync.WaitGroup
	for i := range results {
		q := plainQueue{t, c.Via(c.Nodes[i%3].URL()).Conn, fmt.Sprint("racer", i)}
		racers.Go(func() { results[i] = q.admin("queue.create", `{"subjects":["race.*.x"]}`, nil) })
	}
	racers.Wait()
	var winner plainQueue
	for i, err := range results {
		if err == nil && winner.name == "" {
			winner = plainQueue{t, c.Conn, fmt.Sprint("racer", i)}
		} else {
			requireRefusal(t, err, wire.CodeSubjectOverlap, "racer")
		}
	}
	heir := newPlainQueue(t, c.Conn, "")
	requireRefusal(t, heir.admin("queue.update", `{"subjects":["race.>"]}`, nil), wire.CodeSubjectOverlap, winner.name)
	require.NoError(t, winner.admin("queue.update", `{"subjects":[]}`, nil))
	require.ErrorIs(t, plainRequest(c.Conn, &nats.Msg{Subject: "race.a.x"}, nil), nats.ErrNoResponders)
	require.NoError(t, heir.admin("queue.update", `{"subjects":["race.>"]}`, nil))
	require.NoError(t, plainRequest(c.Conn, &nats.Msg{Subject: "race.a.x"}, nil))
	require.Equal(t, []uint64{0, 1}, []uint64{winner.info().Messages, heir.info().Messages})
}

func updateChangesWhatItGives(t *testing.T, c *Cluster) {
	q := newPlainQueue(t, c.Conn, `{"max_messages":1,"max_deliveries":7,"groups":[{"name":"g","ack_wait":"1h"}]}`)
	q.put("a")
	var info wire.QueueInfo
	require.NoError(t, q.admin("queue.update", `{"max_messages":0}`, &info))
	require.Equal(t, 7, *info.MaxDeliveries)
	q.putAll("b", "c")

	require.NoError(t, q.admin("group.update", `{"max_unconfirmed":1}`, nil, "g"))
	require.JSONEq(t, `{"ack_wait":"1h","max_unconfirmed":1}`, string(wire.Encode(q.info().Groups[0].Policy)))
	require.Len(t, q.ready("g"), 1)
	require.NoError(t, q.admin("group.update", `{"reset":true}`, nil, "g"))
	require.Zero(t, q.info().Groups[0].Policy)
	require.Len(t, q.ready("g"), 2)
}

func purgeAndDelete(t *testing.T, c *Cluster) {
	q := newPlainQueue(t, c.Conn, "")
	q.putAll("a", "b", "c")
	old := q.next("default")
	require.Equal(t, 3, q.count("queue.purge", ""))
	q.awaitGroup(wire.GroupInfo{Name: "default"})
	require.Equal(t, uint64(4), q.put("d").Seq)
	q.say(q.next("default"), "+ACK")

	waiting := q.ask("default", `{"wait":"1h"}`)
	require.Empty(t, q.ready("default"))
	require.NoError(t, q.admin("queue.delete", "", nil))
	_, end := q.collect(waiting, 1)
	requireRefusal(t, wire.ReplyError(end.Data), wire.CodeNoQueue, q.name)
	_, err := q.tryPut("")
	require.ErrorIs(t, err, nats.ErrNoResponders)

	require.NoError(t, q.admin("queue.create", "", nil))
	require.Equal(t, uint64(1), q.put("new").Seq)
	require.NoError(t, old.Ack())
	require.Equal(t, []string{"new"}, plainBodies(q.ready("default")))
	require.Equal(t, uint64(1), q.info().Messages)
}

func groupsComeAndGo(t *testing.T, c *Cluster) {
	q := newPlainQueue(t, c.Conn, "")
	q.putAll("gone", "kept")
	q.say(q.next("default"), "+ACK")
	require.NoError(t, q.admin("group.add", "", nil, "all"))
	require.NoError(t, q.admin("group.add", `{"from":"now"}`, nil, "new"))
	q.put("later")
	require.NoError(t, q.admin("group.add", `{"from":"now"}`, nil, "new"))
	old := q.ready("all")
	require.Equal(t, []string{"kept", "later"}, plainBodies(old))
	require.Equal(t, []string{"later"}, plainBodies(q.ready("new")))

	waiting := q.ask("all", `{"wait":"1h"}`)
	require.Empty(t, q.ready("all"))
	require.NoError(t, q.admin("group.remove", "", nil, "all"))
	_, end := q.collect(waiting, 1)
	requireRefusal(t, wire.ReplyError(end.Data), wire.CodeNoGroup, "all")
	require.NoError(t, q.admin("group.add", "", nil, "all"))
	require.NoError(t, old[0].Ack())
	require.Equal(t, []string{"kept", "later"}, plainBodies(q.ready("all")))

	require.NoError(t, errors.Join(q.admin("group.remove", "", nil, "all"), q.admin("group.remove", "", nil, "default")))
	require.Equal(t, uint64(1), q.info().Messages)
}

func groupsPause(t *testing.T, c *Cluster) {
	q := newPlainQueue(t, c.Conn, `{"groups":["g","h"]}`)
	q.putAll("a", "b")
	first := q.next("g")
	require.NoError(t, q.admin("group.pause", "", nil, "g"))
	waiting := q.ask("g", `{"wait":"1h"}`)
	require.Empty(t, q.ready("g"))
	require.Len(t, q.ready("h"), 2)
	q.say(first, "+ACK")
	q.awaitGroup(wire.GroupInfo{Name: "g", Ready: 1, Paused: true})

	require.NoError(t, q.admin("group.resume", "", nil, "g"))
	got, _ := q.collect(waiting, 1)
	require.Equal(t, []string{"b"}, plainBodies(got))
}

func theDeadAreManaged(t *testing.T, c *Cluster) {
	q := newPlainQueue(t, c.Conn, `{"max_deliveries":1}`)
	q.putAll("a", "b", "c", "d")
	for _, m := range q.ready("default") {
		q.say(m, "-NAK")
	}
	page := q.page("dead.list", `{"from":2,"limit":2}`, "default")
	require.Equal(t, uint64(4), page.Next)
	require.Len(t, page.Messages, 2)
	require.Equal(t, "b", string(page.Messages[0].Body))
	require.Equal(t, uint32(1), page.Messages[0].Deliveries)
	require.Contains(t, page.Messages[0].Reason, "max_deliveries")

	require.Equal(t, 1, q.count("dead.discard", `{"seqs":[1,1,99,18446744073709551615]}`, "default"))
	require.Equal(t, 1, q.count("dead.retry", `{"seqs":[3]}`, "default"))
	retried := q.next("default")
	require.Equal(t, "c", string(retried.Data))
	require.Equal(t, 1, plainCount(retried))
	require.Equal(t, 2, q.count("dead.retry", `{"all":true}`, "default"))
	require.Equal(t, []string{"b", "d"}, plainBodies(q.ready("default")))
	require.Empty(t, q.page("dead.list", "", "default").Messages)
}

func peekConsumesNothing(t *testing.T, c *Cluster) {
	q := newPlainQueue(t, c.Conn, `{"groups":["g","h"]}`)
	big := strings.Repeat("x", 300_000)
	q.put("first", "A", "b")
	q.putAll(big, big, big)
	q.say(q.next("g"), "+ACK")

	page := q.page("queue.peek", "")
	require.Len(t, page.Messages, 3, "a fourth would not fit")
	require.Equal(t, uint64(4), page.Next)
	require.Equal(t, wire.StoredMessage{
		Seq: 1, Time: page.Messages[0].Time, Subject: "hf.put." + q.name, Headers: map[string][]string{"A": {"b"}}, Body: []byte("first"), Size: 5,
	}, page.Messages[0])
	require.Zero(t, q.page("queue.peek", `{"from":4}`).Next)
	require.Empty(t, q.page("queue.peek", `{"from":18446744073709551615}`).Messages)
	require.Equal(t, uint64(2), q.page("queue.peek", `{"group":"g","limit":1}`).Messages[0].Seq)
	q.awaitGroup(wire.GroupInfo{Name: "h", Ready: 4})
}

func listComesInPages(t *testing.T, c *Cluster) {
	for i := range 5 {
		q := plainQueue{t, c.Conn, fmt.Sprint("zz", i)}
		require.NoError(t, q.admin("queue.create", "", nil))
		q.put(strings.Repeat("x", i))
	}
	var listed []string
	for list := (wire.QueueList{Next: "zz"}); list.Next != ""; {
		request := fmt.Sprintf(`{"after":%q,"limit":2}`, list.Next)
		list = wire.QueueList{}
		require.NoError(t, c.Admin(wire.OpQueueList, request, &list))
		require.GreaterOrEqual(t, list.Total, 5)
		for _, q := range list.Queues {
			require.NotEmpty(t, q.Primary)
			require.NotNil(t, q.Messages)
			listed = append(listed, fmt.Sprint(q.Name, q.Groups, *q.Messages, *q.Bytes))
		}
	}
	require.Equal(t, []string{"zz0[default] 1 0", "zz1[default] 1 1", "zz2[default] 1 2", "zz3[default] 1 3", "zz4[default] 1 4"}, listed)
}

// A node of the first release passes a purge to the primary of one lease, and asks again when
// it is refused. If a replaced primary passed it on, it could be done after its caller gave up.
func TestAReplacedPrimaryRefusesAnotherNodesCall(t *testing.T) {
	t.Parallel()
	c := Start(t, 3)
	c.CreateQueue("jobs", "")
	old, lease := c.Primary("jobs"), c.Assignment(0).Lease
	queues, _ := old.Parts().Ledger.Catalog()
	jobs, _ := queues.Get("jobs")

	// A state machine that is busy with a record does not hear that its role has ended.
	blocked, release := context.WithCancel(t.Context())
	defer release()
	var applying atomic.Bool
	old.OnApply(func(cluster.PartitionID) {
		applying.Store(true)
		<-blocked.Done()
	})
	c.PutAsync("jobs", "kept")
	Eventually(t, func() error { return Unless(applying.Load(), "the put is not committed yet") })
	c.transfer(0, c.Except(old)[0])

	reply, err := c.Conn.Request(fmt.Sprintf("hf.node.call.0.%d.%d.%d.queue.purge", lease, jobs.Revision, jobs.ID), nil, Patience)
	require.NoError(t, err)
	require.ErrorIs(t, wire.ReplyError(reply.Data), wire.CodeNotPrimary, "%s", reply.Data)
	release()
	require.Equal(t, uint64(1), c.Info("jobs").Messages)
}
