package queue

import (
	"crypto/sha256"
	"hash/crc32"
	"hash/fnv"
	"math"
	"time"
)

// ID is the ledger's number for a queue. A queue that is deleted and made again
// has a new one.
type ID uint64

// GroupID is the random identity of a group. A group that is removed and added
// again, or restored from a backup, has a new one. It is never zero.
type GroupID uint64

// Revision orders the changes to the ledger's catalog of queues.
type Revision uint64

// Seq numbers a queue's messages from 1, and is never reused.
type Seq uint64

// maxSeq keeps arithmetic on sequence numbers clear of overflow.
const maxSeq Seq = 1 << 62

// Instant is a wall-clock time, in nanoseconds since 1970.
type Instant int64

// Never comes after every other Instant.
const Never Instant = math.MaxInt64

// At converts a time to an Instant.
func At(t time.Time) Instant { return Instant(t.UnixNano()) }

// Time converts i to a time in UTC.
func (i Instant) Time() time.Time { return time.Unix(0, int64(i)).UTC() }

// Add returns i plus a duration that is not negative, or Never if that overflows.
func (i Instant) Add(d time.Duration) Instant {
	if sum := i + Instant(d); sum >= i {
		return sum
	}
	return Never
}

// millis is a time or a duration in milliseconds. It is always rounded up, so
// that nothing is delivered or expired early.
type millis int64

const maxMillis = millis(math.MaxInt64 / int64(time.Millisecond))

func roundUp[Nanos Instant | time.Duration](n Nanos) millis {
	whole := millis(int64(n) / int64(time.Millisecond))
	if int64(n)%int64(time.Millisecond) > 0 && whole < maxMillis {
		whole++
	}
	return whole
}

func (m millis) instant() Instant { return Instant(min(m, maxMillis)) * Instant(time.Millisecond) }

// Key is the hash of an ordering key, or zero for none. Two keys with one hash
// would merely wait for each other.
type Key uint64

// KeyOf hashes an ordering key. The empty key means none.
func KeyOf(key []byte) Key {
	if len(key) == 0 {
		return 0
	}
	h := fnv.New64a()
	_, _ = h.Write(key) // a hash never fails
	return Key(max(h.Sum64(), 1))
}

// ConsumerID is the hash of what a front end knows a consumer by, or zero if it knows
// nothing. Two consumers with one hash would merely share their suspects' turns.
type ConsumerID uint32

// ConsumerIDOf hashes a consumer's name.
func ConsumerIDOf(name string) ConsumerID {
	return ConsumerID(max(crc32.ChecksumIEEE([]byte(name)), 1))
}

// MessageID is the hash of a publisher's ID for a message, or zero for none. Two
// IDs with one hash would lose a message, so the hash is a cryptographic one.
type MessageID [16]byte

// MessageIDOf hashes a publisher's ID. The empty ID means none.
func MessageIDOf(id []byte) MessageID {
	if len(id) == 0 {
		return MessageID{}
	}
	sum := sha256.Sum256(id)
	return MessageID(sum[:16])
}
