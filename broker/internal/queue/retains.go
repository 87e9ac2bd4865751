package queue

// Retains reports whether any queue keeps messages that no group owes.
func (s *State) Retains() bool {
	for _, q := range s.queues {
		if q.Retain > 0 && q.backlog.messages > 0 {
			return true
		}
	}
	return false
}
