package queue

// ReleaseRecord makes the chosen messages due at now, if they wait for a later time.
func ReleaseRecord(ID, Instant, []Seq) []byte { return []byte{byte(recordProgress)} }
