package jsapi

import (
	"cmp"
	"encoding/json"
	"slices"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/duration"
	"github.com/holdfast/holdfast/internal/plainjson"
	"github.com/holdfast/holdfast/internal/queueconf"
	"github.com/holdfast/holdfast/internal/wire"
)

// A queue's settings are the truth about it. A stream's stored configuration supplies only the
// fields that have no setting, so it stays true when the queue is changed through Holdfast's API.

// A reply has these in its metadata when the queue has a setting that JetStream's fields cannot
// say. They are not stored.
const (
	retainKey   = "_holdfast.retain"
	whenFullKey = "_holdfast.when_full"
)

// streamConfigOf returns any queue's configuration as a stream.
func streamConfigOf(prefix wire.Prefix, q *catalog.Listing) (server.StreamConfig, error) {
	spec, err := q.Spec()
	if err != nil {
		return server.StreamConfig{}, server.NewJSStreamOfflineReasonError(err)
	}
	return specConfig(prefix, q.Name, spec)
}

// specConfig is streamConfigOf for a spec.
func specConfig(prefix wire.Prefix, name string, spec *queue.Spec) (server.StreamConfig, error) {
	c := nativeConfig(prefix, name)
	if spec.Stream != nil {
		c = server.StreamConfig{}
		if err := json.Unmarshal(spec.Stream.Config, &c); err != nil {
			return c, server.NewJSStreamOfflineReasonError(err)
		}
	}
	c.Name = name // a backup can be restored under another
	c.Subjects = shownSubjects(c.Subjects, *spec.Settings.Subjects, prefix.Put(name))
	showBounds(&c, spec.Settings.Limits.Resolve())
	return c, nil
}

// nativeConfig has the fields with no setting, for a queue that was made through Holdfast's API.
func nativeConfig(prefix wire.Prefix, name string) server.StreamConfig {
	return server.StreamConfig{
		Subjects: []string{prefix.Put(name)}, Storage: server.FileStorage, Replicas: 1, MaxConsumers: noLimit, MaxMsgSize: noLimit,
		AllowRollup: true, AllowMsgTTL: true, Metadata: withRequiredLevel(nil, 1),
	}
}

// shownSubjects returns the captured subjects, in the order in which they were given. The queue's
// own is among them if it was given, or if there is no other.
func shownSubjects(given, captured []string, own string) []string {
	shown := slices.DeleteFunc(slices.Clone(given), func(s string) bool { return s != own && !slices.Contains(captured, s) })
	for _, subject := range captured {
		if !slices.Contains(given, subject) {
			shown = append(shown, subject)
		}
	}
	if len(shown) == 0 {
		return []string{own}
	}
	return shown
}

func showBounds(c *server.StreamConfig, b queueconf.Bounds) {
	c.MaxMsgs, c.MaxBytes, c.MaxMsgsPer = cmp.Or(b.MaxMessages, noLimit), cmp.Or(b.MaxBytes, noLimit), cmp.Or(b.MaxPerSubject, noLimit)
	c.MaxAge, c.Duplicates = b.MaxAge, b.DedupWindow
	if c.Metadata == nil {
		c.Metadata = map[string]string{}
	}

	switch {
	case b.Retain == queueconf.Forever:
		c.Retention = server.LimitsPolicy
	case b.KeepUnmatched:
		c.Retention = server.WorkQueuePolicy
	default:
		c.Retention = server.InterestPolicy
	}
	if b.Retain != 0 && b.Retain != queueconf.Forever {
		c.Metadata[retainKey] = queueconf.Retention(b.Retain).String()
	}

	// No unconfirmed message is dropped unless discard is "old".
	c.Discard = server.DiscardNew
	switch whenFull := cmp.Or(b.WhenFull, queueconf.DropConfirmed); {
	case whenFull == queueconf.DropOldest:
		c.Discard = server.DiscardOld
	case whenFull == queueconf.DropConfirmed && b.Retain != 0:
		c.Metadata[whenFullKey] = string(whenFull)
	}
	c.DiscardNewPer = c.DiscardNewPer && b.MaxPerSubject > 0
}

// settingsOf returns the settings that a complete configuration stands for.
func settingsOf(prefix wire.Prefix, c *server.StreamConfig) queueconf.Settings {
	captured := slices.DeleteFunc(slices.Clone(c.Subjects), func(s string) bool { return s == prefix.Put(c.Name) })
	retain, whenFull := time.Duration(0), queueconf.Refuse
	if c.Retention == server.LimitsPolicy {
		retain = queueconf.Forever
	}
	if c.Discard == server.DiscardOld {
		whenFull = queueconf.DropOldest
	}
	return queueconf.Settings{Subjects: &captured, Limits: queueconf.Limits{
		DedupWindow: new(duration.Duration(c.Duplicates)), MaxAge: new(duration.Duration(c.MaxAge)),
		MaxMessages: new(max(c.MaxMsgs, 0)), MaxBytes: new(max(c.MaxBytes, 0)), MaxPerSubject: new(max(c.MaxMsgsPer, 0)),
		Retain: new(queueconf.Retention(retain)), KeepUnmatched: new(c.Retention == server.WorkQueuePolicy), WhenFull: &whenFull,
	}}
}

// changedSettings is settingsOf for an update. Where one field stands for several values of a
// setting, the setting stays unless the field changes.
func changedSettings(prefix wire.Prefix, was, c *server.StreamConfig) queueconf.Settings {
	s := settingsOf(prefix, c)
	if c.Retention == was.Retention {
		s.Retain, s.KeepUnmatched = nil, nil
	}
	if c.Retention == was.Retention && c.Discard == was.Discard {
		s.WhenFull = nil
	}
	return s
}

// storedStream returns what a queue keeps of a complete configuration besides its settings.
func storedStream(c *server.StreamConfig) queueconf.Stream {
	return queueconf.Stream{
		Config: plainjson.Encode(c), AllowDirect: c.AllowDirect,
		StreamRules: queueconf.StreamRules{
			FirstSeq: c.FirstSeq, Sealed: c.Sealed, DenyDelete: c.DenyDelete, DenyPurge: c.DenyPurge,
			RefusePerSubject: c.DiscardNewPer, MarkerTTL: c.SubjectDeleteMarkerTTL,
		},
		PutRules: queueconf.PutRules{
			NoAck: c.NoAck, AllowRollup: c.AllowRollup, AllowTTL: c.AllowMsgTTL, AllowSchedules: c.AllowMsgSchedules,
			MaxMessageSize: int(max(c.MaxMsgSize, 0)), InMemory: c.Storage == server.MemoryStorage,
		},
	}
}
