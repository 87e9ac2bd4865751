package jsapi_test

import (
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"
)

func TestStreamsAreTheSameAsJetStream(t *testing.T) {
	t.Parallel()
	eachSeed(t, func(tr *trial) {
		tr.stream += pick(tr, "", "", "", `"é&<:`)
		tr.createStream()
		tr.play([]move{
			{40, tr.publish}, {3, tr.publishSchedule}, {10, tr.streamInfo}, {8, tr.getMessage}, {10, tr.directGet},
			{5, tr.deleteMessage}, {3, tr.purge}, {4, tr.updateStream}, {2, tr.createAgain}, {1, tr.listStreams}, {1, tr.replaceStream},
		})
		tr.streamInfo()
	})
}

// subject returns one of the few on which messages are published.
func (tr *trial) subject() string { return tr.stream + "." + pick(tr, "a", "b", "c.x", "c.y", "d.x") }

// subjects returns patterns that capture all of those.
func (tr *trial) subjects() []string {
	return pick(tr, []string{tr.stream + ".>"}, []string{tr.stream + ".*.*", tr.stream + ".*"})
}

// pattern returns a filter, which may match nothing.
func (tr *trial) pattern() string {
	if tr.oneIn(2) {
		return tr.subject()
	}
	return tr.stream + "." + pick(tr, ">", "*", "c.*", "*.x", "c.>", "none")
}

// seq returns a sequence number from 1 to just past the last, most often a recent one.
func (tr *trial) seq() int {
	if tr.oneIn(3) {
		return 1 + tr.IntN(tr.lastSeq+2)
	}
	return max(1, tr.lastSeq+2-tr.IntN(10))
}

// changeLimits gives a configuration some of the fields that an update can change.
func (tr *trial) changeLimits(config object) {
	for _, field := range []struct {
		name   string
		oneIn  int
		values []any
	}{
		{"max_msgs", 3, []any{-1, 0, -5, 3, 10, 25}},
		{"max_bytes", 5, []any{-1, 400, 2000}},
		{"max_msgs_per_subject", 3, []any{-1, 1, 2, 5}},
		{"max_msg_size", 8, []any{-1, 150}},
		{"discard", 3, []any{"old", "new"}},
		{"discard_new_per_subject", 10, []any{false, true}},
		{"allow_rollup_hdrs", 2, []any{true, true, false}},
		{"allow_direct", 2, []any{true, true, false}},
		{"allow_msg_ttl", 4, []any{true, false}},
		{"deny_delete", 15, []any{true, false}},
		{"deny_purge", 15, []any{true, false}},
		{"max_age", 8, []any{0, time.Hour, time.Millisecond, -1}},
		{"duplicate_window", 8, []any{0, 10 * time.Minute, 2 * time.Hour, time.Millisecond}},
		{"description", 8, []any{"", "some <words>"}},
		{"metadata", 8, []any{object{}, object{"team": "a", "_nats.ver": "1"}}},
		{"allow_msg_schedules", 4, []any{true}},
		{"subject_delete_marker_ttl", 10, []any{0, time.Hour, 2 * time.Hour, time.Millisecond}},
		{"max_consumers", 20, []any{-1, 0, 3}},
		{"consumer_limits", 15, []any{object{}, object{"max_ack_pending": 5, "inactive_threshold": time.Hour}}},
		{"pedantic", 15, []any{true}},
	} {
		if tr.oneIn(field.oneIn) {
			config[field.name] = pick(tr, field.values...)
		}
	}
	// Holdfast takes a message that fits once the one that it replaces has gone. JetStream has one
	// rule for that on a single server, and another in a cluster.
	if config["discard"] == "new" && fmt.Sprint(config["max_msgs_per_subject"]) != "-1" {
		config["max_bytes"] = -1
		if tr.config != nil {
			config["max_msgs"] = -1
		}
	}
}

// createStream tries configurations until one is accepted.
func (tr *trial) createStream() {
	for tr.config == nil {
		config := object{
			"name": tr.stream, "subjects": tr.subjects(),
			"retention": pick(tr, "limits", "limits", "limits", "workqueue", "interest"), "storage": pick(tr, "file", "file", "memory"),
		}
		if tr.oneIn(6) {
			config["first_seq"] = pick(tr, 1, 20)
		}
		tr.changeLimits(config)
		tr.noteStream(tr.api("STREAM.CREATE."+tr.stream, config))
	}
}

func (tr *trial) replaceStream() {
	tr.api("STREAM.DELETE."+tr.stream, nil)
	tr.config = nil
	tr.createStream()
}

func (tr *trial) noteStream(info object) {
	if config, ok := info["config"].(object); ok {
		tr.config, tr.lastSeq = config, int(info["state"].(object)["last_seq"].(float64))
	}
}

// createAgain repeats the create, or makes one that is wrong.
func (tr *trial) createAgain() {
	config, name := maps.Clone(tr.config), tr.stream
	switch tr.IntN(7) {
	case 0:
		config["description"] = "another"
	case 1:
		name += "-overlapping"
		config["name"] = name
	case 2:
		config["name"] = "another"
	case 3:
		config["subjects"] = []string{tr.stream + ".>", tr.subject()}
	case 4:
		config["subjects"] = []string{tr.stream + "..a"}
	case 5:
		config["unknown"] = 1
	}
	tr.api("STREAM.CREATE."+name, config)
}

func (tr *trial) updateStream() {
	config := maps.Clone(tr.config)
	switch tr.IntN(20) {
	case 0:
		config["sealed"] = !config["sealed"].(bool)
	case 1:
		config["storage"] = pick(tr, "file", "memory")
	case 2:
		config["retention"] = pick(tr, "workqueue", "limits")
	case 3:
		config["subjects"] = append(tr.subjects(), tr.stream+pick(tr, "-more", "-more.>"))
	default:
		tr.changeLimits(config)
	}
	// JetStream then forgets the IDs of the messages that no consumer was interested in.
	if config["retention"] == "interest" {
		config["duplicate_window"] = tr.config["duplicate_window"]
	}
	// When several limits are lowered at once, Holdfast applies the one for each subject first.
	if config["max_msgs_per_subject"] != tr.config["max_msgs_per_subject"] && config["discard"] != "new" {
		config["max_msgs"], config["max_bytes"] = tr.config["max_msgs"], tr.config["max_bytes"]
	}
	tr.noteStream(tr.api("STREAM.UPDATE."+tr.stream, config))
}

func (tr *trial) listStreams() {
	tr.api("STREAM.NAMES", object{"subject": pick(tr, tr.pattern(), "none"), "offset": tr.IntN(3)})
	tr.api("STREAM.LIST", object{"subject": tr.pattern()})
	tr.api("STREAM."+pick(tr, "INFO", "DELETE", "PURGE")+".missing", nil)
}

func (tr *trial) streamInfo() {
	var asked object
	if !tr.oneIn(3) {
		asked = object{"deleted_details": tr.oneIn(2), "subjects_filter": pick(tr, ">", tr.pattern(), ""), "offset": pick(tr, 0, 0, 0, 1, 9)}
	}
	tr.noteStream(tr.api("STREAM.INFO."+tr.stream, asked))
}

// publish gives a message at most one fault, and a repeated ID none. Which of several counts
// differs even between JetStream's own single and clustered servers.
func (tr *trial) publish() {
	m := &nats.Msg{Subject: tr.subject(), Header: nats.Header{}, Data: []byte(strings.Repeat("x", pick(tr, 0, 1, 10, 10, 60, 200)))}
	set := func(name string, values ...any) { m.Header.Set(name, fmt.Sprint(pick(tr, values...))) }
	if tr.oneIn(4) {
		set("Colour", "red", "blue")
	}
	switch tr.IntN(24) {
	case 0, 1, 2, 3:
		set("Nats-Msg-Id", 1, 2, 3, tr.Uint32())
	case 4:
		set("Nats-Expected-Stream", tr.stream, "another")
	case 5, 6:
		set("Nats-Expected-Last-Sequence", tr.lastSeq, tr.lastSeq, 0, tr.seq())
	case 7, 8, 9:
		set("Nats-Expected-Last-Subject-Sequence", 0, tr.lastSeq, tr.seq())
	case 10:
		set("Nats-Expected-Last-Subject-Sequence", 0, tr.lastSeq, tr.seq())
		set("Nats-Expected-Last-Subject-Sequence-Subject", tr.subject(), tr.pattern())
	case 11:
		set("Nats-Expected-Last-Msg-Id", 1, 2)
	case 12, 13:
		set("Nats-Rollup", "sub", "sub", "sub", "some")
		// A full stream of JetStream's refuses even a message that would replace all others.
		if tr.config["discard"] == "old" && tr.oneIn(5) {
			set("Nats-Rollup", "all")
		}
	case 14:
		set("Nats-TTL", "1h", "never", "3600", "NEVER")
	case 15:
		// JetStream does not read the TTL of a message in which no consumer is interested.
		if tr.config["allow_msg_ttl"] == true && tr.config["retention"] != "interest" {
			set("Nats-TTL", "soon", "10ms", "-5s", "0")
		}
	case 16:
		set(pick(tr, "Nats-Incr", "Nats-Expected-Last-Sequence", "Nats-Expected-Last-Subject-Sequence-Subject", "nats-rollup", "Nats-Scheduler"), "+1")
	}
	if len(m.Header) > 0 && tr.config["max_msg_size"] != -1.0 {
		m.Data = nil
	}
	tr.put(m)
}

// publishSchedule adds or ends a schedule that is not due within a trial.
func (tr *trial) publishSchedule() {
	// JetStream drops a schedule in which no consumer is interested, and Holdfast keeps it.
	if tr.config["max_msg_size"] != -1.0 || tr.config["retention"] == "interest" {
		return
	}
	m := &nats.Msg{Subject: tr.subject(), Header: nats.Header{}}
	m.Header.Set("Nats-Schedule", pick(tr, "@at 2099-01-01T00:00:00Z", "@every 24h"))
	m.Header.Set("Nats-Schedule-Target", tr.subject())
	switch tr.IntN(10) {
	case 0:
		m.Header.Set("Nats-Schedule", pick(tr, "@at noon", "@every 1ms", "* * * * *", "0 0 0 29 2 *"))
	case 1:
		m.Header.Set("Nats-Schedule-Target", pick(tr, "", "elsewhere", tr.stream+".*"))
	case 2:
		m.Header.Set("Nats-Schedule-Source", pick(tr, tr.subject(), "elsewhere"))
	case 3:
		m.Header.Set("Nats-Schedule-Target", tr.stream+".target")
		m.Header.Set(pick(tr, "Nats-Schedule-TTL", "Nats-Schedule-Rollup", "Nats-Rollup"), pick(tr, "1h", "sub"))
	case 4, 5:
		if tr.config["allow_msg_schedules"] == true {
			m.Header = nats.Header{"Nats-Schedule-Next": {"purge"}, "Nats-Scheduler": {tr.subject()}}
		}
	}
	tr.put(m)
}

func (tr *trial) put(m *nats.Msg) {
	if seq, ok := tr.request(m)["seq"].(float64); ok {
		tr.lastSeq = max(tr.lastSeq, int(seq))
	}
}

func (tr *trial) getRequest() object {
	return pick(tr,
		object{"seq": tr.seq()},
		object{"seq": tr.seq(), "no_hdr": true},
		object{"last_by_subj": tr.pattern()},
		object{"next_by_subj": tr.pattern()},
		object{"next_by_subj": tr.pattern(), "seq": tr.seq()},
		object{"start_time": pick(tr, "2001-01-01T00:00:00Z", "2201-01-01T00:00:00Z"), "next_by_subj": tr.pattern()},
		pick(tr, object{}, object{"seq": 1, "last_by_subj": tr.subject()}, object{"last_by_subj": tr.subject(), "batch": 2}),
	)
}

func (tr *trial) getMessage() { tr.api("STREAM.MSG.GET."+tr.stream, tr.getRequest()) }

func (tr *trial) directGet() {
	subject, asked := "$JS.API.DIRECT.GET."+tr.stream, tr.getRequest()
	switch tr.IntN(5) {
	case 0:
		subject, asked = subject+"."+tr.subject(), pick(tr, nil, nil, nil, object{"seq": 1})
	case 1:
		asked = object{"seq": tr.seq(), "batch": pick(tr, 1, 3, 100), "next_by_subj": pick(tr, "", tr.pattern()), "max_bytes": pick(tr, 0, 0, 50)}
	case 2:
		asked = object{
			"multi_last": []string{tr.pattern(), tr.pattern()}, "batch": pick(tr, 0, 0, 2),
			"up_to_seq": pick(tr, 0, min(tr.seq(), tr.lastSeq)), "seq": pick(tr, 0, 0, tr.seq()),
		}
	}
	m := &nats.Msg{Subject: subject, Data: encode(tr.t, asked)}
	same(tr, describe(m), func(conn *nats.Conn) (replies []string) {
		sub, err := conn.SubscribeSync(nats.NewInbox())
		require.NoError(tr.t, err)
		defer func() { require.NoError(tr.t, sub.Unsubscribe()) }()
		require.NoError(tr.t, conn.PublishRequest(m.Subject, sub.Subject, m.Data))
		for {
			reply, err := sub.NextMsg(patience)
			if err != nil {
				require.ErrorIs(tr.t, err, nats.ErrNoResponders)
				return append(replies, "no responders")
			}
			reply.Header.Del("Nats-Time-Stamp")
			replies = append(replies, fmt.Sprintf("%v %s", reply.Header, reply.Data))
			if reply.Header.Get("Status") != "" || asked["batch"] == nil {
				return replies
			}
		}
	})
}

func (tr *trial) deleteMessage() {
	tr.api("STREAM.MSG.DELETE."+tr.stream, pick(tr, object{"seq": tr.seq(), "no_erase": true}, object{"seq": tr.seq()}))
}

func (tr *trial) purge() {
	tr.api("STREAM.PURGE."+tr.stream, pick(tr,
		nil,
		object{"filter": tr.pattern()},
		object{"seq": tr.seq()},
		object{"keep": 1 + tr.IntN(5)},
		object{"filter": tr.pattern(), "seq": tr.seq()},
		object{"filter": tr.pattern(), "keep": 1 + tr.IntN(3)},
		object{"seq": 1, "keep": 1},
	))
}
