package queue

// CopyPhase says whether a queue's messages are all copies of a stream's that is kept elsewhere.
type CopyPhase uint8

// The phases. A put that does not bring its own seq takes a queue back to NoCopy, for good.
const (
	NoCopy CopyPhase = iota
	// Copying holds back schedules, and owes no markers: the source makes those messages.
	Copying
	// Copied holds back nothing, and may go back to Copying.
	Copied
)

// CopyRecord takes a queue to a phase other than NoCopy. Its result is the last seq. It is refused
// with WrongLastSeq if the queue has stored a message of its own.
func CopyRecord(queue ID, phase CopyPhase) []byte {
	e := beginRecord(nil, recordCopy, queue)
	e.number(uint64(phase))
	return e
}

func (d *decoder) copyPhase() CopyPhase { return CopyPhase(d.UpTo(uint64(Copied))) }

func (s *State) applyCopy(d *decoder) Result {
	q, phase := s.queues[ID(d.Uvarint())], d.copyPhase()
	if d.Failed || q == nil || q.Restoring {
		return Result{Outcome: NoQueue}
	}
	last := uint64(q.backlog.next - 1)
	if q.copy == NoCopy && (q.lastTime != 0 || last >= max(q.FirstSeq, 1)) {
		return Result{Outcome: WrongLastSeq, Number: last}
	}
	q.setCopyPhase(phase)
	return Result{Number: last}
}

// noteOrigin hears of a message that is being stored.
func (q *queue) noteOrigin(m *Message) {
	if q.copy != NoCopy && m.AtSeq == 0 {
		q.setCopyPhase(NoCopy)
	}
}

func (q *queue) setCopyPhase(phase CopyPhase) {
	q.copy = phase
	q.rearm()
}

// CopiedPutRecord returns a put record like the given one, but for another queue, and with no
// terms but these: its message goes at seq, and only if the queue's last seq is still the given one.
func CopiedPutRecord(queue ID, record []byte, last, seq Seq) ([]byte, error) {
	kind, d, err := openRecord(record)
	if err != nil {
		return nil, err
	}
	d.Require(kind == recordPut)
	d.Uvarint()
	id := d.optionalID()
	var m Message
	d.message(&m)
	if err := d.finish(); err != nil {
		return nil, err
	}
	m.Terms = Terms{LastSeq: &last, AtSeq: seq}
	return AppendPutRecord(nil, queue, id, &m), nil
}
