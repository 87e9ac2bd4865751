package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/internal/wire"
)

func queueSubjects(s *session) *cobra.Command {
	var pattern string
	command := s.command(&cobra.Command{
		Use:   "subjects QUEUE",
		Short: "Count a queue's messages by subject",
		Example: `holdfast queue subjects events
holdfast queue subjects events --subject 'events.eu.>' --json`,
	}, func(ctx context.Context, args []string) error {
		page := wire.SubjectPage{Subjects: []wire.SubjectCount{}}
		for count, err := range s.caller.Subjects(ctx, args[0], pattern) {
			if err != nil {
				return err
			}
			page.Subjects = append(page.Subjects, count)
		}
		if page.Total = len(page.Subjects); page.Total == 0 || s.json {
			return s.report(page, "There are no messages.")
		}
		t := newTable("SUBJECT", "MESSAGES")
		for _, count := range page.Subjects {
			t.row(count.Subject, count.Messages)
		}
		return s.report(page, t.String())
	})
	patternFlag(command.Flags(), &pattern, "count only the subjects that match this")
	return command
}

// countMatching counts the kept messages whose subjects match a pattern.
func (s *session) countMatching(ctx context.Context, queue, pattern string) (total uint64, err error) {
	for count, err := range s.caller.Subjects(ctx, queue, pattern) {
		if err != nil {
			return 0, err
		}
		total += count.Messages
	}
	return total, nil
}
