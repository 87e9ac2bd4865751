package jsapi_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// No timer runs out within a trial. What else may differ is in forgiveConsumer.
func TestConsumersAreTheSameAsJetStream(t *testing.T) {
	t.Parallel()
	eachSeed(t, func(base *trial) {
		tr := &consumerTrial{base, map[string]*triedConsumer{}}
		tr.noteStream(tr.api("STREAM.CREATE."+tr.stream, object{
			"name": tr.stream, "subjects": []string{tr.stream + ".>"}, "max_consumers": pick(base, -1, -1, 2),
			"retention": pick(base, "limits", "limits", "workqueue", "interest"), "max_msgs": pick(base, -1, -1, 20),
		}))
		tr.play([]move{
			{25, tr.publishSome},
			{3, tr.removeMessages},
			{3, tr.listConsumers},
			{2, tr.createConsumer},
			{3, tr.withConsumer(tr.updateConsumer)},
			{2, tr.withConsumer(tr.deleteConsumer)},
			{2, tr.withConsumer(tr.pauseAndResume)},
			{2, tr.withConsumer(tr.reset)},
			{20, tr.withConsumer(func(c *triedConsumer) { tr.fetch(c, 1+tr.IntN(6)) })},
			{28, tr.withConsumer(tr.answer)},
			{10, tr.compareAll},
		})
		tr.compareAll()
	})
}

type consumerTrial struct {
	*trial
	consumers map[string]*triedConsumer
}

type triedConsumer struct {
	name string
	// config is as JetStream last gave it.
	config object
	// unacked has the latest delivery of each message, by its sequence number.
	unacked map[int]triedDelivery
	// sawRemoval is set once messages have been removed, and gaveUp once one is out of deliveries.
	sawRemoval, gaveUp bool
}

type triedDelivery struct {
	count int
	// replies has the reply subject on each side.
	replies map[*nats.Conn]string
}

// withConsumer returns a move on one of the consumers, or else one that tries to make another.
func (tr *consumerTrial) withConsumer(do func(*triedConsumer)) func() {
	return func() {
		if c := tr.consumers[tr.name()]; c != nil {
			do(c)
		} else {
			tr.createConsumer()
		}
	}
}

func (tr *consumerTrial) listConsumers() {
	tr.api("CONSUMER.NAMES."+tr.stream, object{"offset": tr.IntN(2)})
	tr.api("CONSUMER."+pick(tr.trial, "INFO", "DELETE")+"."+pick(tr.trial, tr.stream, "missing")+".missing", nil)
}

func (tr *consumerTrial) deleteConsumer(c *triedConsumer) {
	tr.api("CONSUMER.DELETE."+tr.stream+"."+c.name, nil)
	delete(tr.consumers, c.name)
	tr.compareStream()
}

func (tr *consumerTrial) name() string { return pick(tr.trial, "a", "b", "c") }

func (tr *consumerTrial) publishSome() {
	for range 1 + tr.IntN(3) {
		m := &nats.Msg{Subject: tr.subject(), Data: []byte(strings.Repeat("x", pick(tr.trial, 0, 5, 100)))}
		if tr.oneIn(4) {
			m.Header = pick(tr.trial, nats.Header{"Colour": {"red", "blue"}}, nats.Header{"Nats-Msg-Id": {fmt.Sprint(tr.Uint64())}})
		}
		tr.lastSeq = int(tr.request(m)["seq"].(float64))
	}
	if limit := int(tr.config["max_msgs"].(float64)); limit > 0 && tr.lastSeq > limit {
		tr.noteRemoval()
	}
}

func (tr *consumerTrial) removeMessages() {
	switch {
	case tr.lastSeq == 0:
		return
	case tr.hasConsumer("deliver_policy", "last_per_subject"):
		return // JetStream would then count one pending message for each subject, and deliver more
	case tr.oneIn(2) && !tr.hasConsumer("ack_policy", "all"): // JetStream takes the delete for an ack of all before it
		tr.deleteMessage()
	default:
		tr.api("STREAM.PURGE."+tr.stream, pick(tr.trial, nil, object{"seq": min(tr.seq(), tr.lastSeq)}))
	}
	tr.noteRemoval()
	tr.compareAll()
}

func (tr *consumerTrial) hasConsumer(field, value string) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(tr.consumers)), func(c *triedConsumer) bool { return c.config[field] == value })
}

func (tr *consumerTrial) noteRemoval() {
	for _, c := range tr.consumers {
		c.sawRemoval = true
	}
}

// changeSettings gives a configuration some of the fields that an update can change.
func (tr *consumerTrial) changeSettings(config object) {
	for _, field := range []struct {
		name   string
		oneIn  int
		values []any
	}{
		{"max_ack_pending", 3, []any{-1, -7, 0, 1, 4}},
		{"headers_only", 5, []any{true, false}},
		{"max_batch", 8, []any{-1, 0, 3}},
		{"max_bytes", 12, []any{0, 200}},
		{"max_expires", 15, []any{time.Microsecond, time.Hour}},
		{"backoff", 8, []any{nil, []time.Duration{time.Hour}, []time.Duration{time.Hour, 2 * time.Hour, 3 * time.Hour}, []int{-1}}},
		{"description", 8, []any{"", "some <words>"}},
		{"metadata", 8, []any{object{}, object{"team": "a", "_nats.ver": "1"}}},
		{"num_replicas", 15, []any{-1, 0, 1}},
		{pick(tr.trial, "idle_heartbeat", "rate_limit_bps", "opt_start_seq", "max_waiting"), 12, []any{time.Second}},
	} {
		if tr.oneIn(field.oneIn) {
			config[field.name] = pick(tr.trial, field.values...)
		}
	}
}

func (tr *consumerTrial) createConsumer() {
	name := tr.name()
	config := object{
		pick(tr.trial, "name", "durable_name"): name, "ack_wait": time.Hour, "inactive_threshold": time.Hour,
		"ack_policy": pick(tr.trial, "explicit", "explicit", "explicit", "all", "none"), "max_deliver": pick(tr.trial, 0, -1, 1, 2, 3),
	}
	if tr.oneIn(5) {
		config["mem_storage"], config["ack_policy"] = true, "none"
	}
	tr.changeSettings(config)
	switch tr.IntN(4) {
	case 0:
		config["filter_subject"] = tr.pattern()
	case 1:
		config["filter_subjects"] = []string{tr.pattern(), tr.subject()}
	}
	switch config["deliver_policy"] = pick(tr.trial, "all", "all", "all", "new", "last", "last_per_subject", "by_start_sequence", "by_start_time"); config["deliver_policy"] {
	case "last_per_subject":
		if tr.config["max_msgs"].(float64) > 0 {
			config["deliver_policy"] = "last" // once the limit has removed those that it was to start with, JetStream may give it none
		}
	case "by_start_sequence":
		config["opt_start_seq"] = tr.seq()
	case "by_start_time":
		delete(config, "opt_start_seq") // JetStream's refusal has a word twice
		config["opt_start_time"] = pick(tr.trial, "2001-01-01T00:00:00Z", "2201-01-01T00:00:00Z")
	}
	action := pick(tr.trial, "", "create", "create", "update")
	if tr.consumers[name] != nil {
		action = "create"
	}
	tr.setConsumer(name, config, action)
}

func (tr *consumerTrial) updateConsumer(c *triedConsumer) {
	config := maps.Clone(c.config)
	switch tr.IntN(8) {
	case 0:
		config["ack_policy"] = pick(tr.trial, "explicit", "all", "none")
	case 1:
		config["deliver_subject"], config["max_waiting"] = "push."+tr.stream, 0
	case 2:
		config["deliver_policy"] = pick(tr.trial, "all", "new")
	case 3:
	default:
		tr.changeSettings(config)
	}
	tr.setConsumer(c.name, config, pick(tr.trial, "", "update", "update", "create"))
}

func (tr *consumerTrial) setConsumer(name string, config object, action string) {
	asked := object{"stream_name": tr.stream, "config": config, "action": action, "pedantic": tr.oneIn(10)}
	m := &nats.Msg{Subject: "$JS.API.CONSUMER.CREATE." + tr.stream + "." + name, Data: encode(tr.t, asked)}
	reply := same(tr.trial, describe(m), func(conn *nats.Conn) object { return tr.ask(conn, m) })
	if config, ok := reply["config"].(object); ok {
		if tr.consumers[name] == nil {
			tr.consumers[name] = &triedConsumer{name: name, unacked: map[int]triedDelivery{}}
		}
		tr.consumers[name].config = config
	}
}

func (tr *consumerTrial) pauseAndResume(c *triedConsumer) {
	m := &nats.Msg{Subject: "$JS.API.CONSUMER.PAUSE." + tr.stream + "." + c.name, Data: []byte(`{"pause_until":"2201-01-01T00:00:00Z"}`)}
	same(tr.trial, describe(m), func(conn *nats.Conn) object { return tr.ask(conn, m) })
	tr.fetch(c, 1)
	tr.api("CONSUMER.PAUSE."+tr.stream+"."+c.name, nil)
}

func (tr *consumerTrial) reset(c *triedConsumer) {
	// On other streams, JetStream's consumer is given again what is still there for another's sake.
	if tr.config["retention"] != "limits" {
		return
	}
	m := &nats.Msg{Subject: "$JS.API.CONSUMER.RESET." + tr.stream + "." + c.name, Data: encode(tr.t, object{"seq": min(tr.seq(), tr.lastSeq+1)})}
	if reply := same(tr.trial, describe(m), func(conn *nats.Conn) object { return tr.ask(conn, m) }); reply["error"] == nil {
		clear(c.unacked)
		c.sawRemoval, c.gaveUp = false, false
	}
}

// fetch asks for no more than max_ack_pending allows, since JetStream would then wait.
func (tr *consumerTrial) fetch(c *triedConsumer, batch int) {
	info := tr.compareConsumer(c)
	if limit, _ := c.config["max_ack_pending"].(float64); limit > 0 {
		batch = min(batch, int(limit-info["num_ack_pending"].(float64)))
	}
	if batch > 0 {
		tr.pull(c, object{"batch": batch, "no_wait": true, "max_bytes": pick(tr.trial, 0, 0, 0, 100, 400)})
	}
}

func (tr *consumerTrial) pull(c *triedConsumer, asked object) {
	m := &nats.Msg{Subject: "$JS.API.CONSUMER.MSG.NEXT." + tr.stream + "." + c.name, Data: encode(tr.t, asked)}
	same(tr.trial, describe(m), func(conn *nats.Conn) (got []string) {
		sub, err := conn.SubscribeSync(nats.NewInbox())
		require.NoError(tr.t, err)
		defer func() { require.NoError(tr.t, sub.Unsubscribe()) }()
		require.NoError(tr.t, conn.PublishRequest(m.Subject, sub.Subject, m.Data))
		// A pull ends with a status, unless it has had all of its bytes, or has no limit on those and all of its messages.
		for bytes, limit := 0, asked["max_bytes"].(int); limit == 0 && len(got) < asked["batch"].(int) || bytes < limit; {
			d, err := sub.NextMsg(patience)
			require.NoError(tr.t, err, "%s, after %q", describe(m), got)
			if d.Reply == "" {
				return append(got, fmt.Sprint(d.Header))
			}
			tokens := strings.Split(d.Reply, ".")
			c.note(conn, d.Reply, tokens)
			tokens[7] = "time"
			got, bytes = append(got, fmt.Sprintf("%s %s %v %s", d.Subject, strings.Join(tokens, "."), d.Header, d.Data)), bytes+d.Size()
		}
		return got
	})
}

func (c *triedConsumer) note(conn *nats.Conn, reply string, tokens []string) {
	count, _ := strconv.Atoi(tokens[4])
	seq, _ := strconv.Atoi(tokens[5])
	if c.unacked[seq].count != count {
		c.unacked[seq] = triedDelivery{count, map[*nats.Conn]string{}}
	}
	c.unacked[seq].replies[conn] = reply
}

func (tr *consumerTrial) answer(c *triedConsumer) {
	if len(c.unacked) == 0 || c.config["ack_policy"] == "none" {
		return
	}
	seq := pick(tr.trial, slices.Sorted(maps.Keys(c.unacked))...)
	d, body := c.unacked[seq], pick(tr.trial, "+ACK", "+ACK", "", "+WPI", "+TERM", "+TERM why", "-NAK", "-NAK", `-NAK {"delay":3600000000000}`)
	switch {
	case strings.HasPrefix(body, "+TERM") && c.config["ack_policy"] == "all":
		return // in JetStream that confirms the earlier messages too
	case (strings.HasPrefix(body, "-NAK ") || strings.HasPrefix(body, "+TERM")) && float64(d.count) == c.config["max_deliver"]:
		return // JetStream gives the message up only after the delay, and does not count one that is terminated as redelivered
	case body == "-NAK" && tr.api("STREAM.MSG.GET."+tr.stream, object{"seq": seq})["error"] != nil:
		return // the pull that follows might wait at max_ack_pending
	}
	same(tr.trial, fmt.Sprintf("%q for message %d of %s", body, seq, c.name), func(conn *nats.Conn) string {
		reply, err := conn.Request(d.replies[conn], []byte(body), patience)
		require.NoError(tr.t, err, "%q to %s", body, d.replies[conn])
		return string(reply.Data)
	})
	if body != "+WPI" {
		maps.DeleteFunc(c.unacked, func(other int, _ triedDelivery) bool {
			return other == seq || other < seq && c.config["ack_policy"] == "all" && !strings.HasPrefix(body, "-NAK")
		})
	}
	if body == "-NAK" {
		c.gaveUp = c.gaveUp || float64(d.count) == c.config["max_deliver"]
		// JetStream finds that a message is out of deliveries only when there is a pull.
		tr.pull(c, object{"batch": 1, "no_wait": true, "max_bytes": 0})
	}
	tr.compareStream()
}

func (tr *consumerTrial) compareAll() {
	for _, name := range slices.Sorted(maps.Keys(tr.consumers)) {
		tr.compareConsumer(tr.consumers[name])
	}
	tr.compareStream()
}

func (tr *consumerTrial) compareConsumer(c *triedConsumer) object {
	return tr.settled("CONSUMER.INFO." + tr.stream + "." + c.name)
}

func (tr *consumerTrial) compareStream() { tr.settled("STREAM.INFO." + tr.stream) }

// settled waits until a call has the same reply on both sides, since JetStream does much of its
// counting and removing in the background.
func (tr *consumerTrial) settled(ending string) object {
	tr.t.Helper()
	m := &nats.Msg{Subject: "$JS.API." + ending}
	for deadline := time.Now().Add(3 * time.Second); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		if theirs := tr.ask(tr.theirs, m); assert.ObjectsAreEqual(theirs, tr.ask(tr.ours, m)) {
			tr.history = append(tr.history, fmt.Sprintf("%s\n    %s", ending, encode(tr.t, theirs)))
			return theirs
		}
	}
	return same(tr.trial, ending, func(conn *nats.Conn) object { return tr.ask(conn, m) })
}

func (tr *consumerTrial) ask(conn *nats.Conn, m *nats.Msg) (decoded object) {
	reply, err := conn.Request(m.Subject, m.Data, patience)
	require.NoError(tr.t, err, describe(m))
	require.NoError(tr.t, json.Unmarshal(reply.Data, &decoded), "%s", reply.Data)
	forgive(decoded)
	tr.forgiveConsumer(decoded)
	return decoded
}

// forgiveConsumer removes what else may differ in a consumer's info. All of its counts are compared.
func (tr *consumerTrial) forgiveConsumer(info object) {
	delete(info, "pause_remaining") // a clock
	config, isInfo := info["config"].(object)
	if isInfo = isInfo && info["delivered"] != nil; !isInfo {
		return
	}
	c, filtered := tr.consumers[info["name"].(string)], config["filter_subject"] != nil || config["filter_subjects"] != nil
	for _, name := range []string{"delivered", "ack_floor"} {
		// A position may be anywhere among messages that are gone, or that the consumer does not match.
		switch at := info[name].(object); {
		case c == nil && !filtered:
		case c == nil, at["consumer_seq"] == 0.0, c.sawRemoval, name == "ack_floor" && config["ack_policy"] == "all":
			delete(at, "stream_seq")
		}
	}
	if c != nil && (c.gaveUp || c.sawRemoval) {
		delete(info, "ack_floor") // JetStream's may pass a message that is gone, or out of deliveries, only at a later ack
	}
}
