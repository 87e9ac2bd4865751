// Package queue is the meaning of one partition's log: its queues, their
// messages and each group's progress. It does no I/O, reads no clock and starts
// no goroutine. Time arrives in records and arguments.
//
// There are two layers. State is a function of the applied records alone, and
// is the same on every replica. Primary exists only on the active primary. It
// decides who gets which message when, and turns what must outlive it into
// records. Nothing here is safe for concurrent use, except that a Capture shares
// nothing changeable with the State that it came from.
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
// length. The first byte holds the format version in its upper half and the
// record's kind in its lower half.
//
//	put       queue, has ID:1, [ID:16], time:8, content
//	batch     queue, producer:16, strict:1, first, settled, time:8, { has ID:1, [ID:16], content }...
//	carry     queue, { seq, time:8, content }...
//	progress  { kind:1, queue, fields of the step }...
//	define    queue, catalog revision, definition
//	drop      queue, catalog revision
//	purge     queue
//	revive    queue, group:8, fate:1, all:1, seqs
//	import    queue, item
//
//	content   flags:1, [key:8], [delay], [subject], [headers], body
package queue
