package queueconf

import (
	"github.com/holdfast/holdfast/internal/names"
	"github.com/holdfast/holdfast/internal/refusal"
)

// MaxSubjects is the most patterns that a queue may capture.
const MaxSubjects = 1024

func checkSubjects(subjects []string) error {
	if len(subjects) > MaxSubjects {
		return refusal.Limit.Errorf("there are %d subjects, and the limit is %d; use wildcards", len(subjects), MaxSubjects)
	}
	for i, subject := range subjects {
		if err := names.CheckPattern(subject); err != nil {
			return refusal.BadSettings.Errorf("subject %.300q %v", subject, err)
		}
		for _, earlier := range subjects[:i] {
			if names.Overlap(earlier, subject) {
				return refusal.SubjectOverlap.Errorf("subjects %q and %q overlap, so a message would be stored twice", earlier, subject)
			}
		}
	}
	return nil
}
