package queue

// readers is the primary's readers of one queue. Its methods may be called on nil.
type readers struct{}

// added hears of a message that has just been kept.
func (*readers) added(*queue, Seq, subjectID) {}

// removing hears of messages that are about to go.
func (*readers) removing(*queue, *chunk, bitmap) {}

// purged hears that all messages have gone.
func (*readers) purged() {}

// end ends every reader.
func (*readers) end(error) {}
