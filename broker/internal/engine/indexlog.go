package engine

import (
	"bytes"
	"container/list"
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/holdfast/holdfast/internal/sealed"
	"github.com/holdfast/holdfast/storagemgr"
)

// maxReadAheads is how many of a replica's index records may wait to be read ahead. More are not.
const maxReadAheads = 64

// indexLog is one replica's queue.IndexLog.
type indexLog struct {
	replica *storagemgr.Replica
	cache   *indexCache
	// id tells its records from others' in the cache, which must not keep a closed replica in memory.
	id    uint64
	ahead chan storagemgr.Address
}

func newIndexLog(replica *storagemgr.Replica, cache *indexCache) *indexLog {
	l := &indexLog{replica: replica, cache: cache, id: cache.logs.Add(1), ahead: make(chan storagemgr.Address, maxReadAheads)}
	replica.Go("index", l.keepReadingAhead)
	return l
}

// Read implements queue.IndexLog.
func (l *indexLog) Read(at storagemgr.Address) ([]byte, error) {
	record, found := l.cache.get(indexKey{l.id, at})
	if !found {
		err := l.replica.Read([]storagemgr.Address{at}, func(_ int, data []byte) error {
			record = bytes.Clone(data)
			return nil
		})
		if err != nil && !errors.Is(err, sealed.ErrGivenUp) {
			return nil, err
		}
		l.cache.add(indexKey{l.id, at}, record)
	}
	if record == nil {
		return nil, sealed.ErrGivenUp
	}
	return record, nil
}

// Cached implements queue.IndexLog.
func (l *indexLog) Cached(at storagemgr.Address) bool {
	_, found := l.cache.get(indexKey{l.id, at})
	return found
}

// ReadAhead implements queue.IndexLog.
func (l *indexLog) ReadAhead(at storagemgr.Address) {
	if l.Cached(at) {
		return
	}
	select {
	case l.ahead <- at:
	default:
	}
}

func (l *indexLog) keepReadingAhead(ctx context.Context) error {
	for {
		select {
		case at := <-l.ahead:
			_, _ = l.Read(at) // whoever needs the record will meet the error
		case <-ctx.Done():
			return nil
		}
	}
}

// indexCache has the index records that a node's replicas used last.
type indexCache struct {
	// limit is in bytes. The latest record is kept whatever its size.
	limit int
	logs  atomic.Uint64

	mu     sync.Mutex
	byKey  map[indexKey]*list.Element
	recent list.List // of cachedIndex, the latest first
	size   int
}

type indexKey struct {
	log     uint64
	address storagemgr.Address
}

type cachedIndex struct {
	key indexKey
	// record is nil if it was given up.
	record []byte
}

func (c cachedIndex) size() int {
	const overhead = 192
	return cap(c.record) + overhead
}

func newIndexCache(limit int) *indexCache {
	return &indexCache{limit: limit, byKey: map[indexKey]*list.Element{}}
}

func (c *indexCache) get(key indexKey) (record []byte, found bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	element := c.byKey[key]
	if element == nil {
		return nil, false
	}
	c.recent.MoveToFront(element)
	return element.Value.(cachedIndex).record, true
}

func (c *indexCache) add(key indexKey, record []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byKey[key] != nil {
		return
	}
	added := cachedIndex{key, record}
	c.byKey[key], c.size = c.recent.PushFront(added), c.size+added.size()
	for c.size > c.limit && c.recent.Len() > 1 {
		oldest := c.recent.Remove(c.recent.Back()).(cachedIndex)
		delete(c.byKey, oldest.key)
		c.size -= oldest.size()
	}
}
