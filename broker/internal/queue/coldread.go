package queue

import (
	"errors"
	"fmt"

	"github.com/holdfast/holdfast/internal/sealed"
	"github.com/holdfast/holdfast/storagemgr"
)

const (
	// readAheadChunks is how far ahead of work that goes through a queue its index records are read.
	readAheadChunks = 16
	// readEffort is what it costs to wait for one, in a Step's allowance.
	readEffort = 64
)

// IndexLog gives back the index records that a State has applied. It is safe for concurrent use.
type IndexLog interface {
	// Read returns a record, whose bytes never change, or sealed.ErrGivenUp. It may wait for the disk.
	Read(at storagemgr.Address) ([]byte, error)
	// Cached reports whether Read would not.
	Cached(at storagemgr.Address) bool
	// ReadAhead says that a record will be read soon. It does not wait.
	ReadAhead(at storagemgr.Address)
}

// unreadableError is what any call panics with if it needs an index record that cannot be read.
type unreadableError struct{ error }

func (e unreadableError) Unwrap() error { return e.error }

// CatchUnreadable is for deferring. It turns the failure to read an index record into the
// function's error. A snapshot can be used again after that. A State or a Primary cannot.
func CatchUnreadable(err *error) {
	switch value := recover().(type) {
	case nil:
	case unreadableError:
		*err = value
	default:
		panic(value)
	}
}

// encoding returns the chunk's encoded entries.
func (c *chunk) encoding() []byte {
	if c.cold == nil {
		return c.data
	}
	data, found := c.readCold()
	if !found {
		return c.placeholders()
	}
	return data
}

// readCold finds nothing if the index record was given up.
func (c *chunk) readCold() (data []byte, found bool) {
	record, err := c.cold.log.Read(c.cold.address)
	if errors.Is(err, sealed.ErrGivenUp) {
		return nil, false
	}
	if err == nil {
		data, err = findChunk(record, c.number)
	}
	if err != nil {
		panic(unreadableError{fmt.Errorf("reading the index in frame %d: %w", c.cold.address.Frame, err)})
	}
	return data, true
}

func findChunk(record []byte, n chunkNumber) ([]byte, error) {
	kind, d, err := openRecord(record)
	d.Uvarint()
	for err == nil && kind == recordIndex && d.More() {
		if number, data := chunkNumber(d.Uvarint()), d.Field(); number == n {
			return data, nil
		}
	}
	return nil, ErrMalformed
}

// readAhead is for work that will soon come to a chunk, which may be nil.
func (c *chunk) readAhead() {
	if c != nil && c.cold != nil {
		c.cold.log.ReadAhead(c.cold.address)
	}
}

// uncachedError says that a call did nothing, because it would have had to wait for the disk.
type uncachedError struct{ *indexRecord }

func (uncachedError) Error() string { return "part of the index must first be read from the disk" }

// cached returns an error for Uncached if c's entries are only on the disk.
func (c *chunk) cached() error {
	if c.cold == nil || c.cold.log.Cached(c.cold.address) {
		return nil
	}
	return uncachedError{c.cold}
}

// effortToRead is zero unless looking into c would wait for the disk.
func (d *dispatcher) effortToRead(c *chunk) int {
	if c.cold == nil || d.queue.unpacker.holds(c) || c.cached() == nil {
		return 0
	}
	return readEffort
}

// unpack is the unpacker's, at the cost of the Step's allowance.
func (d *dispatcher) unpack(c *chunk) *[chunkSpan]entry {
	d.primary.effort -= d.effortToRead(c)
	return d.queue.unpacker.unpack(c)
}

// Uncached reports whether an error of At, LastOn, Pinning or Reader.Next means that an index record
// must be read first. The caller then lets go of the lock, calls read, and asks again.
func Uncached(err error) (read func() error, is bool) {
	record, is := errors.AsType[uncachedError](err)
	if !is {
		return nil, false
	}
	return func() error {
		if _, err := record.log.Read(record.address); !errors.Is(err, sealed.ErrGivenUp) {
			return err
		}
		return nil
	}, true
}

// unlessAny is for a call that may give fewer messages than there are.
func unlessAny(found []Ref, uncached error) error {
	if len(found) > 0 {
		return nil
	}
	return uncached
}
