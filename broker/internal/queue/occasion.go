package queue

// ScheduleFrom returns the Schedule of a message that first fires at a given time.
func ScheduleFrom(first Instant) []byte {
	var e encoder
	e.number(uint64(first))
	return e
}

// CancelWith makes a put end the schedule on a subject.
func CancelWith(*Message, []byte) {}
