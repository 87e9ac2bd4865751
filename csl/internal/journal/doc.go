// Package journal keeps one node's copy of the ledger on disk. A journal is a
// folder with a log and a mark. Numbers are little-endian, checksums CRC-32C.
//
// The log, log-<generation>, is a header and a chain of records:
//
//	header: | "HFLEDGR\n" | version: 4 | checksum: 4 |
//	record: | length: 4 | checksum: 4 | protobuf: length |
//
// A record's checksum continues the one before it over its length and its body,
// so no record passes in another place or log. The first record is the Identity,
// the second the Snapshot, and each later one a Save. Compaction writes the next
// generation, and deletes the last.
//
// The mark says how much of which log has been synced. It has two slots, at
// offsets 0 and 4096, which are written in turn:
//
//	| "HFLMARK\n" | version: 4 | serial: 8 | generation: 8 | length: 8 | chain: 4 | checksum: 4 |
//
// The version is the cluster's feature level, so that an older build refuses the folder.
// The header and the slots must keep their sizes in every version: an older build that
// finds no checksum where it expects one takes the files for damaged, and sets them aside.
//
// Nothing is acknowledged until both the log and the mark are synced. So bad bytes
// past the mark are a torn write and are cut, and any others are damage.
package journal
