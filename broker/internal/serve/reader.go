package serve

import (
	"errors"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/storagemgr"
)

// reader reads messages back from the log, for one goroutine.
type reader struct {
	replica   *storagemgr.Replica
	addresses []storagemgr.Address
	// recent has copies of the records of many messages that reads have ended in.
	// Without it, taking such a record's messages one by one would read it each time.
	recent [8]sharedRecord
	oldest int
}

type sharedRecord struct {
	address storagemgr.Address
	data    []byte
}

// maxSharedRecord is the largest record that a reader keeps a copy of.
const maxSharedRecord = 1 << 20

// errEnough, from the function that is shown messages, ends a read early.
var errEnough = errors.New("enough")

// read shows each the message at each location, in order, after its checksum has
// been checked. A message is valid only during the call. The count is how many
// calls returned nil, so after an error it is the index of the message at fault.
func (r *reader) read(locations []queue.Location, each func(i int, m *queue.Message) error) (count int, err error) {
	var m queue.Message
	show := func(address storagemgr.Address, record []byte) (err error) {
		for ; count < len(locations) && locations[count].Address == address; count++ {
			if m, err = queue.ReadMessage(record, locations[count].Part); err != nil {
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
	for i := count; i < len(locations); i++ {
		if i == count || locations[i].Address != locations[i-1].Address {
			r.addresses = append(r.addresses, locations[i].Address)
		}
	}
	if len(r.addresses) == 0 {
		return count, nil
	}
	err = r.replica.Read(r.addresses, func(i int, record []byte) error {
		if i == len(r.addresses)-1 && locations[count].Part != 0 && len(record) <= maxSharedRecord {
			kept := &r.recent[r.oldest]
			kept.address, kept.data = r.addresses[i], append(kept.data[:0], record...)
			r.oldest = (r.oldest + 1) % len(r.recent)
		}
		return show(r.addresses[i], record)
	})
	return count, err
}

// unreadable looks into why a message could not be read. Damage is being repaired
// already. A frame that is gone while a message is still in it has been given up by
// an operator's recovery, and the message must follow it.
func (t *term) unreadable(m queue.Straggler, err error) {
	if !errors.Is(err, storagemgr.ErrReclaimed) {
		return
	}
	var name string
	_ = t.locked(func(state *queue.State) error { // the next primary will find it again
		if t.primary.Abandon(m) {
			def, _ := state.Definition(m.Queue)
			name = def.Name
		}
		return nil
	})
	if name != "" {
		t.log.Error("a message is lost, because no copy of its frame is left", "queue", name, "seq", m.Seq, "frame", m.Frame)
		signal(t.stirred)
	}
}
