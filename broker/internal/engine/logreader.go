package engine

import (
	"errors"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/storagemgr"
)

// logReader reads messages back from the log, for one goroutine.
type logReader struct {
	replica   *storagemgr.Replica
	addresses []storagemgr.Address
	// recent has copies of the batch records in which the last few reads ended. Without
	// it, fetching a batch's messages one by one would read the whole record for each.
	recent [8]sharedRecord
	oldest int
}

type sharedRecord struct {
	address storagemgr.Address
	data    []byte
}

// maxSharedRecord is the largest record that a logReader keeps a copy of.
const maxSharedRecord = 1 << 20

// errEnough, from the function that is shown messages, ends a read early.
var errEnough = errors.New("enough")

func unlessEnough(err error) error {
	if errors.Is(err, errEnough) {
		return nil
	}
	return err
}

// read is partition.Read, less what follows from an error.
func (r *logReader) read(messages []queue.Ref, each func(i int, m *queue.Message) error) (count int, err error) {
	var m queue.Message
	show := func(address storagemgr.Address, record []byte) (err error) {
		for ; count < len(messages) && messages[count].Address == address; count++ {
			m, err = queue.ReadMessage(record, messages[count].Part)
			if err != nil {
				return err
			}
			if err := each(count, &m); err != nil {
				return err
			}
		}
		return nil
	}
	for _, shared := range &r.recent {
		if err := show(shared.address, shared.data); err != nil {
			return count, err
		}
	}
	r.addresses = r.addresses[:0]
	for i := count; i < len(messages); i++ {
		if i == count || messages[i].Address != messages[i-1].Address {
			r.addresses = append(r.addresses, messages[i].Address)
		}
	}
	if len(r.addresses) == 0 {
		return count, nil
	}
	err = r.replica.Read(r.addresses, func(i int, record []byte) error {
		shared := messages[count].Part != 0
		if err := show(r.addresses[i], record); err != nil {
			return err
		}
		if i == len(r.addresses)-1 && shared && len(record) <= maxSharedRecord && !endsWith(record, m.Body) {
			kept := &r.recent[r.oldest]
			kept.address, kept.data = r.addresses[i], append(kept.data[:0], record...)
			r.oldest = (r.oldest + 1) % len(r.recent)
		}
		return nil
	})
	return count, err
}

// endsWith reports whether body is the very end of record, so that no message follows it.
func endsWith(record, body []byte) bool {
	return len(body) > 0 && &body[len(body)-1] == &record[len(record)-1]
}
