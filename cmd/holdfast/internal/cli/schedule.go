package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/internal/wire"
)

func scheduleCommand(s *session) *cobra.Command {
	return parentCommand("schedule", "Have a queue put a message again and again", scheduleAdd(s), scheduleList(s), scheduleDelete(s))
}

func scheduleAdd(s *session) *cobra.Command {
	var add wire.Schedule
	header := nats.Header{}
	var key string
	var priority int
	var ttl time.Duration
	command := s.command(&cobra.Command{
		Use:   "add QUEUE NAME BODY",
		Short: "Add a schedule, in place of any with its name",
		Long: `Add a schedule, in place of any with its name. Repeating it changes nothing.

--cron takes five fields (minute, hour, day of the month, month, day of the
week), or six with the seconds first, or a word such as @daily. Each firing is
stored once. After an outage, one firing stands for all that were missed.`,
		Example: `holdfast schedule add jobs nightly '{"report":"sales"}' --cron '30 2 * * *' --time-zone Europe/Paris
holdfast schedule add jobs poll ping --every 5m --priority 9 --ttl 5m`,
		PreRunE: func(*cobra.Command, []string) error {
			switch {
			case (add.Cron == "") == (add.Every == 0):
				return errors.New("give either --cron, or --every with a duration above zero")
			case add.Every != 0 && add.TimeZone != "":
				return errors.New("--time-zone is for --cron, and means nothing with --every")
			}
			return nil
		},
	}, func(ctx context.Context, args []string) error {
		if key != "" {
			header.Add(wire.HeaderKey, key)
		}
		if priority != 0 {
			header.Add(wire.HeaderPriority, strconv.Itoa(priority))
		}
		if ttl == client.Forever {
			header.Add(wire.HeaderTTL, wire.TTLNever)
		} else if ttl != 0 {
			header.Add(wire.HeaderTTL, wire.Duration(ttl).String())
		}
		add.Name, add.Body, add.Headers = args[1], []byte(args[2]), header
		added, err := call[wire.ScheduleInfo](ctx, s, wire.OpScheduleAdd, add, args[0])
		if err != nil {
			return err
		}
		return s.report(scheduleJSONOf(added), fmt.Sprintf("Schedule %s of %s fires next at %s.", added.Name, args[0], nextFiring(added)))
	})
	flags := command.Flags()
	flags.StringVar(&add.Cron, "cron", "", "fire at the times that this cron `spec` gives")
	flags.Var(parsedFlag("duration", "", &add.Every, parseDuration[wire.Duration]), "every", "fire at this interval")
	flags.StringVar(&add.TimeZone, "time-zone", "", "the IANA `zone` of --cron, such as America/New_York (default UTC)")
	flags.Var(wantedFlag("subject", &add.Subject), "subject", "store each message under this subject, which the queue must capture")
	flags.StringVar(&key, "key", "", "give each message this `key`, so that no two are handled at once")
	priorityFlag(flags, &priority)
	flags.Var(parsedFlag("duration", "", &ttl, parseTTL), "ttl", "each message expires at this age; never exempts it from the queue's max-age")
	headerFlag(flags, header)
	return command
}

// scheduleJSON is a schedule as --json prints it. Its body hides the embedded one.
type scheduleJSON struct {
	wire.ScheduleInfo
	Body       *string `json:"body,omitempty"`
	BodyBase64 []byte  `json:"body_base64,omitempty"`
}

func scheduleJSONOf(info wire.ScheduleInfo) scheduleJSON {
	shown := scheduleJSON{ScheduleInfo: info}
	shown.Body, shown.BodyBase64 = textOrBytes(info.Body)
	return shown
}

// nextFiring is in the schedule's own time zone, if this machine knows it.
func nextFiring(info wire.ScheduleInfo) string {
	zone, err := time.LoadLocation(info.TimeZone)
	if err != nil {
		zone = time.UTC
	}
	return info.Next.In(zone).Format(time.RFC3339)
}

func scheduleList(s *session) *cobra.Command {
	return s.command(&cobra.Command{
		Use: "list QUEUE [NAME]", Aliases: []string{"ls"},
		Short:   "Show a queue's schedules, and when each fires next",
		Example: "holdfast schedule list jobs",
	}, func(ctx context.Context, args []string) error {
		schedules, err := s.caller.Schedules(ctx, args[0])
		if err != nil {
			return err
		}
		var list struct {
			Schedules []scheduleJSON `json:"schedules"`
		}
		list.Schedules = []scheduleJSON{}
		t := newTable("NAME", "WHEN", "TIME ZONE", "NEXT", "BODY")
		for _, info := range schedules {
			if len(args) > 1 && info.Name != args[1] {
				continue
			}
			when, zone := info.Cron, cmp.Or(info.TimeZone, "UTC")
			if when == "" {
				when, zone = "every "+info.Every.String(), "-"
			}
			list.Schedules = append(list.Schedules, scheduleJSONOf(info))
			t.row(info.Name, when, zone, nextFiring(info), excerpt(string(info.Body), 60))
		}
		switch {
		case len(list.Schedules) > 0:
			return s.report(list, t.String())
		case len(args) > 1:
			return wire.Errorf(wire.CodeNotFound, "queue %q has no schedule %.160q", args[0], args[1])
		}
		return s.report(list, "There are no schedules. Make one with 'holdfast schedule add'.")
	})
}

func scheduleDelete(s *session) *cobra.Command {
	var yes yesFlag
	return yes.register(s.command(&cobra.Command{
		Use: "delete QUEUE NAME", Aliases: []string{"rm"},
		Short:   "Delete a schedule; the messages that it has put stay",
		Example: "holdfast schedule delete jobs nightly --yes",
	}, func(ctx context.Context, args []string) error {
		if err := yes.require(ctx, s, func() (string, error) {
			return fmt.Sprintf("delete schedule %s of queue %s", args[1], args[0]), nil
		}); err != nil {
			return err
		}
		return s.change(ctx, wire.OpScheduleDelete, wire.ScheduleName{Name: args[1]}, fmt.Sprintf("Deleted schedule %s.", args[1]), args[0])
	}))
}
