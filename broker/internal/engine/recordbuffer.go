package engine

import (
	"bytes"
	"sync"
)

// keptRecord is how large a record's buffer may be and still be used again.
const keptRecord = 2 << 20

// recordBuffer holds a record until it is appended, which copies it.
type recordBuffer struct{ bytes []byte }

var recordBuffers = sync.Pool{New: func() any { return &recordBuffer{} }}

func newRecordBuffer() *recordBuffer { return recordBuffers.Get().(*recordBuffer) }

func (b *recordBuffer) release() {
	if cap(b.bytes) <= keptRecord {
		b.bytes = b.bytes[:0]
		recordBuffers.Put(b)
	}
}

// fitted returns the record in a buffer that is not much larger, since only its length is counted.
func (b *recordBuffer) fitted() *recordBuffer {
	if cap(b.bytes) <= len(b.bytes)+len(b.bytes)/4+putOverhead/2 {
		return b
	}
	defer b.release()
	return &recordBuffer{bytes.Clone(b.bytes)}
}
