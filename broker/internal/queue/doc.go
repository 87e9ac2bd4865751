// Package queue is the meaning of one partition's log: its queues, their
// messages and each group's progress. It opens no file, reads no clock and starts
// no goroutine. Time arrives in records and arguments.
//
// There are two layers. State is a function of the applied records alone, and
// is the same on every replica. Primary exists only on the active primary. It
// decides who gets which message when, and turns what must outlive it into
// records. Nothing here is safe for concurrent use, except that a snapshot can be used
// while the State that it came from goes on changing. The snapshots are Capture, Census,
// DeadGroups, Footprint, Report, Search and Snapshot.
//
// # Long work
//
// The partition waits for every call on State or Primary, so none goes through a
// backlog. What only reads does so in a snapshot, which shares the
// state's pages until it changes them. What changes many messages takes a record
// for each stride.
//
// # Memory
//
// Bodies stay in the log. Each message has an entry of about six bytes, in a chunk of 256
// sequence numbers whose encoded bytes never change. Most chunks of a long queue are cold: their
// entries are in the log too, and memory has a summary, which packs into about 20 bytes. An IndexLog
// reads them back, and is the one way in which a call may wait for the disk. See cold.go.
//
// A group keeps
// nothing for a message that it has not touched, and two bits for one that it
// was sent once or has confirmed ahead of the other groups. A group with filters keeps
// a bit for each message that it matches, and nothing for a chunk that has none. Each
// subject of a kept message takes its name and about 80 bytes.
//
// # Records
//
// Integers are unsigned varints unless a width is given, and strings carry their
// length. The first byte is the record's kind.
//
//	put         queue, has ID:1, [ID:16], time:8, content
//	batch       queue, producer:16, strict:1, first, settled, time:8, { has ID:1, [ID:16], content }...
//	carry       queue, { seq, time:8, content }...
//	progress    { kind:1, queue, fields of the step }...
//	define      queue, catalog revision, definition
//	drop        queue, catalog revision
//	purge       queue
//	fate        queue, group:8, fate:1, all:1, seqs
//	import      queue, item
//
// These need feature level 2, which also has a define of another kind, whose definition is JSON.
//
//	raise       feature level
//	groups      queue, catalog revision, the queue's revision, changed groups as JSON, { removed group:8 }...
//	seek        queue, group:8, seq
//	delete      queue, seqs
//	skip        queue, the next seq
//	copy        queue, phase
//	subjects    queue, first seq, end seq, { seq, subject }...
//	release     queue, time, seqs
//	schedule    queue, name, spec, time zone, subject, headers, body, when it was added, next firing
//	unschedule  queue, name
//	index       queue, { chunk number, its entries }...
//
// The flags of a content say which of its fields it has. Those after the headers need level 2.
//
//	content     flags, [key:8], [delay], [subject], [headers], [priority], [TTL], [surcharge], [schedule],
//	            [roll-up], [last seq], [subject's seq, subject], [last ID:16], [at seq], [occasion], body
//	occasion    kind:1, name, seq, when the schedule was added, this firing, the next
//	seqs        { length of a run, gap before it }..., 0
//
// The steps are listed in progress.go, and the items in backup.go.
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
