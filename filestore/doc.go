// Package filestore keeps one partition on one disk: a log of checksummed
// frames, a mark that says how much of it is synced, and a checkpoint of the
// state machine.
//
//	identity                     whose copy this is, and whether it is whole
//	log-000001/                  the highest number is the log; a snapshot makes the next
//	    mark                     the synced position, in two slots
//	    checkpoint               the state machine, and the oldest frame that it needs
//	    FIRSTINDEX-SALT.segment  frames, back to back, in a preallocated file
//	staging/                     a snapshot being received; never opened as a log
//	damaged/                     a log that could not be opened, until the copy heals
//
// Numbers are little-endian and checksums are CRC-32C. Every file begins with a
// block, which names its kind and format version:
//
//	| magic 8 | version 4 | length 4 | body ... | checksum 4 |
//
// A frame is a header and its records:
//
//	| header checksum 4 | payload length 4 | payload checksum 4 | records 4 |
//	| lease 8 | index 8 | predecessor's lease 8 |
//	| length 4 | checksum 4 | data ... | length 4 | checksum 4 | data ... |
//
// On disk the header checksum is XORed with the segment's random salt. So when
// recovery searches past damage for the next frame, a message body that looks
// like a frame cannot pass for one.
//
// The disk is assumed to write a 512-byte sector atomically, and never to damage
// synced bytes by tearing a later write. docs/file-format.md has the rest.
package filestore
