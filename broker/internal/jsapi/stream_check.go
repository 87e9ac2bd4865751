package jsapi

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/holdfast/holdfast/internal/duration"
	"github.com/holdfast/holdfast/internal/names"
	"github.com/holdfast/holdfast/internal/queueconf"
)

// These give a stream's configuration JetStream's defaults, and refuse what JetStream would, with
// its codes and descriptions. They also refuse, by name, what Holdfast would not honour.

const (
	// noLimit is how JetStream writes a limit that is not set.
	noLimit = -1
	// shortestAge is the least for max_age and duplicate_window.
	shortestAge = 100 * time.Millisecond
	// maxFirstSeq leaves a queue's sequence numbers room to grow, within those that a purge may name.
	maxFirstSeq = 1 << 59
)

func invalidStream(format string, args ...any) error {
	return apiErrorf(server.JSStreamInvalidConfigF, format, args...)
}

func pedantic(format string, args ...any) error {
	return server.NewJSPedanticError(fmt.Errorf(format, args...))
}

// completeStream returns the configuration that a request asks for, as it is stored.
func completeStream(asked server.StreamConfigRequest) (server.StreamConfig, error) {
	c := &asked
	for _, step := range []func(*server.StreamConfigRequest) error{
		checkStreamTexts, refuseUnsupported, completeReplicas, completeLimits, completeAges, completeFeatures, completeSubjects,
	} {
		if err := step(c); err != nil {
			return server.StreamConfig{}, err
		}
	}
	c.Metadata = withRequiredLevel(c.Metadata, requiredStreamLevel(&c.StreamConfig))
	delete(c.Metadata, retainKey)
	delete(c.Metadata, whenFullKey)
	return c.StreamConfig, nil
}

func requiredStreamLevel(c *server.StreamConfig) int {
	switch {
	case c.AllowMsgSchedules:
		return 2
	case c.AllowMsgTTL:
		return 1
	}
	return 0
}

func checkStreamTexts(c *server.StreamConfigRequest) error {
	switch {
	case len(c.Name) > server.JSMaxNameLen:
		return invalidStream("stream name is too long, maximum allowed is %d", server.JSMaxNameLen)
	case !names.Valid(c.Name):
		return invalidStream(`stream name is required and can not contain '.', '*', '>', '\', '/'`)
	case len(c.Description) > server.JSMaxDescriptionLen:
		return invalidStream("stream description is too long, maximum allowed is %d", server.JSMaxDescriptionLen)
	}
	size := 0
	for key, value := range c.Metadata {
		size += len(key) + len(value)
	}
	if size > server.JSMaxMetadataLen {
		return invalidStream("stream metadata exceeds maximum size of %d bytes", server.JSMaxMetadataLen)
	}
	return nil
}

func refuseUnsupported(c *server.StreamConfigRequest) error {
	if p := c.Placement; p != nil && p.Cluster == "" && p.Preferred == "" && len(p.Tags) == 0 {
		c.Placement = nil
	}
	for _, field := range []struct {
		name  string
		given bool
	}{
		{"mirror", c.Mirror != nil},
		{"mirror_direct", c.MirrorDirect},
		{"sources", len(c.Sources) > 0},
		{"republish", c.RePublish != nil},
		{"subject_transform", c.SubjectTransform != nil},
		{"placement", c.Placement != nil},
		{"compression", c.Compression != server.NoCompression},
		{"persist_mode async", c.PersistMode != server.DefaultPersistMode},
		{"allow_msg_counter", c.AllowMsgCounter},
		{"allow_atomic", c.AllowAtomicPublish},
		{"allow_batched", c.AllowBatchPublish},
		{"a first_seq above 2^59", c.FirstSeq > maxFirstSeq},
		{"a max_age above 100 years", c.MaxAge > duration.Max},
		{"a duplicate_window above 100 years", c.Duplicates > duration.Max},
		{"a subject_delete_marker_ttl above 100 years", c.SubjectDeleteMarkerTTL > duration.Max},
	} {
		if field.given {
			return invalidStream("Holdfast does not support %s", field.name)
		}
	}
	return nil
}

func completeReplicas(c *server.StreamConfigRequest) error {
	c.Storage, c.Replicas = cmp.Or(c.Storage, server.FileStorage), cmp.Or(c.Replicas, 1)
	switch {
	case c.Replicas > server.StreamMaxReplicas:
		return invalidStream("maximum replicas is %d", server.StreamMaxReplicas)
	case c.Replicas < 0:
		return server.NewJSReplicasCountCannotBeNegativeError()
	}
	return nil
}

func completeLimits(c *server.StreamConfigRequest) error {
	return cmp.Or(
		completeLimit("max_msgs", &c.MaxMsgs, c.Pedantic),
		completeLimit("max_msgs_per_subject", &c.MaxMsgsPer, c.Pedantic),
		completeLimit("max_bytes", &c.MaxBytes, c.Pedantic),
		completeLimit("max_msg_size", &c.MaxMsgSize, c.Pedantic),
		completeLimit("max_consumers", &c.MaxConsumers, c.Pedantic),
	)
}

func completeLimit[Number int | int32 | int64](name string, limit *Number, isPedantic bool) error {
	if *limit < noLimit && isPedantic {
		return pedantic("%s must be set to -1", name)
	}
	if *limit <= 0 {
		*limit = noLimit
	}
	return nil
}

func completeAges(c *server.StreamConfigRequest) error {
	switch {
	case c.MaxAge < 0:
		return invalidStream("max age can not be negative")
	case c.MaxAge > 0 && c.MaxAge < shortestAge:
		return invalidStream("max age needs to be >= 100ms")
	case c.Duplicates < 0:
		return invalidStream("duplicates window can not be negative")
	case c.MaxAge > 0 && c.Duplicates > c.MaxAge:
		return invalidStream("duplicates window can not be larger then max age")
	case c.Duplicates > 0 && c.Duplicates < shortestAge:
		return invalidStream("duplicates window needs to be >= 100ms")
	case c.Duplicates > 0:
	case c.MaxAge == 0 || c.MaxAge >= server.StreamDefaultDuplicatesWindow:
		c.Duplicates = server.StreamDefaultDuplicatesWindow
	case c.Pedantic:
		return pedantic("duplicate window cannot be bigger than max age")
	default:
		c.Duplicates = c.MaxAge
	}
	return nil
}

// completeFeatures also turns on what markers and schedules depend on.
func completeFeatures(c *server.StreamConfigRequest) error {
	markers := c.SubjectDeleteMarkerTTL > 0
	switch {
	case c.DenyPurge && c.AllowRollup:
		return invalidStream("roll-ups require the purge permission")
	case c.DiscardNewPer && c.Discard != server.DiscardNew:
		return invalidStream("discard new per subject requires discard new policy to be set")
	case c.DiscardNewPer && c.MaxMsgsPer == noLimit:
		return invalidStream("discard new per subject requires max msgs per subject > 0")
	case c.SubjectDeleteMarkerTTL < 0:
		return invalidStream("subject delete marker TTL must not be negative")
	case markers && c.SubjectDeleteMarkerTTL < time.Second:
		return invalidStream("subject delete marker TTL must be at least 1 second")
	case markers && c.Pedantic && !c.AllowMsgTTL:
		return invalidStream("subject delete marker cannot be set if message TTLs are disabled")
	case markers && c.Pedantic && !c.AllowRollup:
		return invalidStream("subject delete marker cannot be set if roll-ups are disabled")
	case c.AllowMsgSchedules && c.Discard == server.DiscardNew:
		return errSchedulesWithDiscardNew
	case c.AllowMsgSchedules && c.Pedantic && !c.AllowRollup:
		return invalidStream("message scheduling cannot be set if roll-ups are disabled")
	}
	if markers || c.AllowMsgSchedules {
		c.AllowMsgTTL, c.AllowRollup, c.DenyPurge = c.AllowMsgTTL || markers, true, false
	}
	return nil
}

var errSchedulesWithDiscardNew = invalidStream("message scheduling cannot use discard new")

// completeSubjects leaves to the catalog which subjects are reserved.
func completeSubjects(c *server.StreamConfigRequest) error {
	if len(c.Subjects) == 0 {
		c.Subjects = []string{c.Name}
	}
	if len(c.Subjects) > queueconf.MaxSubjects {
		return invalidStream("there are %d subjects, and the limit is %d; use wildcards", len(c.Subjects), queueconf.MaxSubjects)
	}
	for i, subject := range c.Subjects {
		if !server.IsValidSubject(subject) {
			return invalidStream("invalid subject")
		}
		for _, later := range c.Subjects[i+1:] {
			if server.IsValidSubject(later) && names.Overlap(subject, later) {
				return invalidStream("subject %q overlaps with %q", subject, later)
			}
		}
	}
	return nil
}

// checkNewStream refuses what only an update may ask for.
func checkNewStream(name string, asked *server.StreamConfig) error {
	switch {
	case asked.Name != name:
		return server.NewJSStreamMismatchError()
	case strings.ContainsAny(name, `\/`):
		return server.NewJSStreamNameContainsPathSeparatorsError()
	case asked.Sealed:
		return invalidStream("stream configuration for create can not be sealed")
	}
	return nil
}

// completeUpdate refuses a change that JetStream does not allow, and adds what sealing implies.
func completeUpdate(was, c *server.StreamConfig) error {
	const update = "stream configuration update can not "
	switch {
	case c.Storage != was.Storage:
		return invalidStream(update + "change storage type")
	case c.Retention != was.Retention && slices.Contains([]server.RetentionPolicy{c.Retention, was.Retention}, server.WorkQueuePolicy):
		return invalidStream(update + "change retention policy to/from workqueue")
	case was.Sealed && !c.Sealed:
		return invalidStream(update + "unseal a sealed stream")
	case was.DenyDelete && !c.DenyDelete:
		return invalidStream(update + "cancel deny message deletes")
	case was.DenyPurge && !c.DenyPurge:
		return invalidStream(update + "cancel deny purge")
	case was.AllowMsgTTL && !c.AllowMsgTTL:
		return invalidStream("message TTL status can not be disabled")
	case was.AllowMsgSchedules && !c.AllowMsgSchedules:
		return invalidStream("message schedules can not be disabled")
	}
	if c.Sealed {
		c.MaxAge, c.Discard = 0, server.DiscardNew
		c.DenyDelete, c.DenyPurge, c.AllowRollup = true, true, false
	}
	return nil
}
