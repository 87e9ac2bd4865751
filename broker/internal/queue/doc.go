// Package queue is the meaning of one partition's log: its queues, their
// messages and each group's progress. It does no I/O, reads no clock and starts
// no goroutine. Time arrives in records and arguments.
//
// There are two layers. State is a function of the applied records alone, and
// is the same on every replica. Primary exists only on the active primary. It
// decides who gets which message when, and turns what must outlive it into
// records. Nothing here is safe for concurrent use, except that a Capture, a Census, a
// Search and a Footprint can be used while the State that they came from goes on changing.
//
// # Long work
//
// The partition waits for every call on State or Primary, so none goes through a
// backlog. What only reads does so in one of those four snapshots, which share the
// state's pages until it changes them. What changes many messages takes a record
// for each stride.
//
// # Memory
//
// Bodies stay in the log. A queue keeps about six bytes for each message, in
// chunks of 256 sequence numbers whose encoded bytes never change. A group keeps
// nothing for a message that it has not touched, and two bits for one that it
// was sent once or has confirmed ahead of the other groups.
//
// # Records
//
// Integers are unsigned varints unless a width is given, and strings carry their
// length. The first byte is the record's kind.
//
//	put       queue, has ID:1, [ID:16], time:8, content
//	batch     queue, producer:16, strict:1, first, settled, time:8, { has ID:1, [ID:16], content }...
//	carry     queue, { seq, time:8, content }...
//	progress  { kind:1, queue, fields of the step }...
//	define    queue, catalog revision, definition
//	drop      queue, catalog revision
//	purge     queue
//	fate      queue, group:8, fate:1, all:1, seqs
//	import    queue, item
//	raise     feature level
//
//	content   flags, [key:8], [delay], [subject], [headers], body
//
// # Feature levels
//
// A log starts at level 1, and a raise record takes it higher. Whatever a level adds
// or changes, a corrected rule included, applies only from that record on. So a log
// means the same to every build that can read it.
//
// None of these needs a new format: a field of a message takes the next flag, a setting
// a new JSON name, a decision a new kind of step, and any other field goes at the end
// of its record, where it may be absent. Each is written only once the log is at the
// level that brought it in.
package queue
