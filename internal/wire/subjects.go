// Package wire is the one home of Holdfast's client protocol: subjects, headers,
// limits, error codes, the JSON shapes of requests and replies, and the binary
// batches of the Go client. It does no I/O. docs/protocol.md describes the same
// protocol for people.
package wire

import (
	"fmt"
	"strings"

	"github.com/holdfast/holdfast/internal/names"
	"github.com/holdfast/holdfast/internal/refusal"
)

// Prefix is the leading token, or tokens, of every subject of one cluster.
type Prefix string

// DefaultPrefix is used unless another is configured.
const DefaultPrefix Prefix = "hf"

// DefaultGroup is the group that a queue has unless it names others.
const DefaultGroup = names.DefaultGroup

// The verbs of the data subjects, <prefix>.<verb>.<queue>[.<group>[.…]].
const (
	VerbPut        = "put"
	VerbFetch      = "fetch"
	VerbAck        = "ack"
	VerbPutBatch   = "putbatch"
	VerbFetchBatch = "fetchbatch"
	VerbAckBatch   = "ackbatch"
)

// Op is an admin operation. Its subject is <prefix>.admin.<op>, then the names
// given here. The request is empty unless a type is named.
type Op string

// The admin operations.
const (
	OpQueueCreate Op = "queue.create" // .<queue>  Settings → QueueInfo
	OpQueueInfo   Op = "queue.info"   // .<queue>  InfoRequest → QueueInfo
	OpQueueList   Op = "queue.list"   // ListRequest → QueueList
	OpQueueUpdate Op = "queue.update" // .<queue>  Settings, only those to change → QueueInfo
	OpQueuePurge  Op = "queue.purge"  // .<queue>  PurgeRequest → Count
	OpQueueDelete Op = "queue.delete" // .<queue>  → Done
	OpQueuePeek   Op = "queue.peek"   // .<queue>  PeekRequest → MessagePage

	OpQueueReplay   Op = "queue.replay"   // .<queue>  ReplayRequest → ReplayPage
	OpQueueSubjects Op = "queue.subjects" // .<queue>  SubjectsRequest → SubjectPage

	OpGroupAdd    Op = "group.add"    // .<queue>.<group>  GroupAddRequest → QueueInfo
	OpGroupUpdate Op = "group.update" // .<queue>.<group>  GroupUpdateRequest → QueueInfo
	OpGroupRemove Op = "group.remove" // .<queue>.<group>  → QueueInfo
	OpGroupPause  Op = "group.pause"  // .<queue>.<group>  → QueueInfo
	OpGroupResume Op = "group.resume" // .<queue>.<group>  → QueueInfo
	OpGroupSeek   Op = "group.seek"   // .<queue>.<group>  SeekRequest → SeekReply

	OpMessageGet     Op = "message.get"     // .<queue>  GetRequest → StoredMessage
	OpMessageDelete  Op = "message.delete"  // .<queue>  SeqsRequest → Count
	OpMessageRelease Op = "message.release" // .<queue>  SeqsRequest → Count

	OpScheduleAdd    Op = "schedule.add"    // .<queue>  Schedule → ScheduleInfo
	OpScheduleList   Op = "schedule.list"   // .<queue>  SchedulesRequest → SchedulePage
	OpScheduleDelete Op = "schedule.delete" // .<queue>  ScheduleName → Done

	OpDeadList    Op = "dead.list"    // .<queue>.<group>  PageRequest → MessagePage
	OpDeadRetry   Op = "dead.retry"   // .<queue>.<group>  DeadRequest → Count
	OpDeadDiscard Op = "dead.discard" // .<queue>.<group>  DeadRequest → Count

	// The changes below are answered once the ledger has taken them. Their
	// progress shows in Status.

	OpStatus Op = "status" // → Status

	OpClusterReplicas Op = "cluster.replicas" // ReplicasRequest → Done

	OpMemberAdd    Op = "member.add"    // MemberRequest → Done
	OpMemberDrain  Op = "member.drain"  // MemberRequest → Done
	OpMemberRemove Op = "member.remove" // MemberRequest → Done

	OpPartitionAdd       Op = "partition.add"       // PartitionAddRequest → PartitionsAdded
	OpPartitionMove      Op = "partition.move"      // MoveRequest → Done
	OpPartitionTransfer  Op = "partition.transfer"  // TransferRequest → Done
	OpPartitionAbort     Op = "partition.abort"     // AbortRequest → Done
	OpPartitionRebalance Op = "partition.rebalance" // → Done
)

// Validate reports why p cannot start a subject.
func (p Prefix) Validate() error {
	for token := range strings.SplitSeq(string(p), ".") {
		if !names.Plain(token) {
			return fmt.Errorf("prefix %q must be words of A-Z a-z 0-9 _ -, joined by dots", string(p))
		}
	}
	if first, _, _ := strings.Cut(string(p), "."); first == "_INBOX" || len(p) > names.MaxPlain {
		return fmt.Errorf("prefix %q must be outside _INBOX and at most %d characters", string(p), names.MaxPlain)
	}
	return nil
}

// Put is the subject of a put.
func (p Prefix) Put(queue string) string { return p.join(VerbPut, queue) }

// Fetch is the subject of a fetch.
func (p Prefix) Fetch(queue, group string) string { return p.join(VerbFetch, queue, group) }

// Ack is how a delivery's reply subject starts. The server adds tokens of its own.
func (p Prefix) Ack(queue, group string) string { return p.join(VerbAck, queue, group) }

// PutBatch is the subject of a PutBatch.
func (p Prefix) PutBatch(queue string) string { return p.join(VerbPutBatch, queue) }

// FetchBatch is the subject of a BatchFetchRequest.
func (p Prefix) FetchBatch(queue, group string) string { return p.join(VerbFetchBatch, queue, group) }

// AckBatch is the subject of a ConfirmBatch.
func (p Prefix) AckBatch(queue, group string) string { return p.join(VerbAckBatch, queue, group) }

// Admin is the subject of an admin operation on the named things.
func (p Prefix) Admin(op Op, operands ...string) string {
	return p.join(append([]string{"admin", string(op)}, operands...)...)
}

func (p Prefix) join(tokens ...string) string { return string(p) + "." + strings.Join(tokens, ".") }

// Cut returns what follows the prefix and its dot, and whether subject is under the prefix.
func (p Prefix) Cut(subject string) (rest string, ok bool) {
	rest, ok = strings.CutPrefix(subject, string(p))
	if !ok || !strings.HasPrefix(rest, ".") {
		return "", false
	}
	return rest[1:], true
}

// ParseAdmin splits an admin subject. The operation may be one that does not exist.
func (p Prefix) ParseAdmin(subject string) (op Op, operands []string, ok bool) {
	rest, _ := p.Cut(subject)
	rest, ok = strings.CutPrefix(rest, "admin.")
	if !ok {
		return "", nil, false
	}
	tokens := strings.Split(rest, ".")
	words := min(2, len(tokens))
	return Op(strings.Join(tokens[:words], ".")), tokens[words:], true
}

// CheckQueueName reports why name cannot name a queue.
func CheckQueueName(name string) error { return checkName("queue", name) }

// CheckGroupName reports why name cannot name a group.
func CheckGroupName(name string) error { return checkName("group", name) }

// CheckNewName reports why this protocol gives no new "queue" or "group" that name. JetStream's may.
func CheckNewName(kind, name string) error {
	if err := names.CheckPlain(kind, name); err != nil {
		return Errorf(CodeBadName, "%v", err)
	}
	return nil
}

func checkName(kind, name string) error {
	if err := names.Check(kind, name); err != nil {
		return Errorf(CodeBadName, "%v", err)
	}
	return nil
}

// CheckCaptures refuses a pattern that would take NATS's own messages, or Holdfast's.
func (p Prefix) CheckCaptures(patterns []string) error {
	for _, pattern := range patterns {
		if err := names.CheckCapture(pattern, string(p)); err != nil {
			return refusal.BadSettings.Errorf("subject %.300q %v", pattern, err)
		}
	}
	return nil
}

// CheckPattern says what is wrong with a pattern that chooses messages by their subjects.
func CheckPattern(pattern string) error {
	if err := names.CheckFilter(pattern); err != nil {
		return Errorf(CodeBadRequest, "subject %.300q %v", pattern, err)
	}
	return nil
}
