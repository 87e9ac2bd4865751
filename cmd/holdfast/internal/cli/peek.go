package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"math"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/internal/wire"
)

// messageJSON is a message as get, replay, peek and dead list print it with --json.
type messageJSON struct {
	Seq        uint64              `json:"seq"`
	Time       time.Time           `json:"time"`
	Subject    string              `json:"subject"`
	Deliveries uint32              `json:"deliveries,omitempty"`
	Reason     string              `json:"reason,omitempty"`
	Priority   uint8               `json:"priority,omitempty"`
	State      wire.State          `json:"state,omitempty"`
	Due        time.Time           `json:"due,omitzero"`
	Headers    map[string][]string `json:"headers,omitempty"`
	wire.ExactBytes
	// Body is given if the body is UTF-8, and BodyBase64 if not.
	Body       *string `json:"body,omitempty"`
	BodyBase64 []byte  `json:"body_base64,omitempty"`
	Size       int     `json:"size"`
	Truncated  bool    `json:"truncated,omitempty"`
}

func messageLine(m wire.StoredMessage) []byte {
	shown := messageJSON{
		Seq: m.Seq, Time: m.Time.UTC(), Subject: m.Subject, Deliveries: m.Deliveries, Reason: m.Reason,
		Headers: m.Headers, ExactBytes: m.ExactBytes(), Size: m.Size, Truncated: len(m.Body) < m.Size,
		Priority: m.Priority, State: m.State, Due: m.Due.UTC(),
	}
	shown.Body, shown.BodyBase64 = textOrBytes(m.Body)
	return jsonLine(shown)
}

func textOrBytes(body []byte) (*string, []byte) {
	if utf8.Valid(body) {
		return new(string(body)), nil
	}
	return nil, body
}

// listing is the flags that choose part of a list of messages.
type listing struct{ from, count int }

func (l *listing) register(command *cobra.Command) *cobra.Command {
	l.count = 20
	command.Flags().Var(countFlag(&l.from, 0, math.MaxInt), "from", "start at this sequence number")
	command.Flags().VarP(countFlag(&l.count, 0, math.MaxInt), "count", "n", "show at most this many; 0 is all")
	return command
}

// firstPage has room for one more than is shown, to tell whether there are more.
func (l *listing) firstPage() wire.PageRequest {
	page := wire.PageRequest{From: uint64(l.from), Limit: wire.MaxPage}
	if l.count > 0 && l.count < wire.MaxPage {
		page.Limit = l.count + 1
	}
	return page
}

// show prints messages as a table with the given columns, or a line of JSON each.
func (l *listing) show(s *session, messages iter.Seq2[wire.StoredMessage, error], none string, columns ...column) error {
	cells := func(of func(column) any) (row []any) {
		for _, c := range columns {
			row = append(row, of(c))
		}
		return row
	}
	var t *table
	flush := func() (err error) {
		if t != nil {
			err, t = s.write([]byte(t.String())), nil
		}
		return err
	}
	shown := 0
	for m, err := range messages {
		switch {
		case err != nil:
			return err
		case shown == l.count && l.count > 0:
			err = flush()
			fmt.Fprintf(s.errOut, "There are more: add --from %d, or --count 0 for all.\n", m.Seq)
			return err
		case s.json:
			err = s.write(messageLine(m))
		default:
			if shown%wire.MaxPage == 0 { // a table is held in memory until it ends
				err = flush()
				t = newTable(cells(func(c column) any { return c.heading })...)
			}
			t.row(cells(func(c column) any { return c.cell(m) })...)
		}
		shown++
		if err != nil {
			return err
		}
	}
	if shown == 0 && !s.json {
		return s.report(nil, none)
	}
	return flush()
}

type column struct {
	heading string
	cell    func(wire.StoredMessage) any
}

// messageColumns puts some columns between those that every list of messages has.
func messageColumns(middle ...column) []column {
	return slices.Concat([]column{
		{"SEQ", func(m wire.StoredMessage) any { return m.Seq }},
		{"AGE", func(m wire.StoredMessage) any { return roughAge(time.Since(m.Time)) }},
		{"SIZE", func(m wire.StoredMessage) any { return roughSize(uint64(m.Size)) }},
	}, middle, []column{
		{"BODY", func(m wire.StoredMessage) any { return excerpt(string(m.Body), 60) }},
	})
}

func deliveriesColumn() column {
	return column{"DELIVERIES", func(m wire.StoredMessage) any { return m.Deliveries }}
}

// stateColumn says how long a delayed message has still to wait.
func stateColumn() column {
	return column{"STATE", func(m wire.StoredMessage) any {
		if m.State == wire.StateDelayed && !m.Due.IsZero() {
			return "delayed " + roughAge(time.Until(m.Due))
		}
		return cmp.Or(m.State, "-")
	}}
}

func subjectColumn() column {
	return column{"SUBJECT", func(m wire.StoredMessage) any { return excerpt(m.Subject, 60) }}
}

func headersColumn() column {
	return column{"HEADERS", func(m wire.StoredMessage) any {
		var pairs []string
		for _, name := range slices.Sorted(maps.Keys(m.Headers)) {
			pairs = append(pairs, name+"="+strings.Join(m.Headers[name], ","))
		}
		if len(pairs) == 0 {
			return "-"
		}
		return excerpt(strings.Join(pairs, " "), 60)
	}}
}

// excerpt cuts text to so many characters.
func excerpt(text string, most int) string {
	for at := range text {
		most--
		if most < 0 {
			return text[:at] + "..."
		}
	}
	return text
}

func peekCommand(s *session) *cobra.Command {
	var part listing
	var ask wire.PeekRequest
	command := part.register(s.command(&cobra.Command{
		Use:   "peek QUEUE",
		Short: "Show or find a queue's messages without consuming them",
		Long: `Show a queue's messages, oldest first, without consuming them. They match all the
flags that are given. The table cuts long bodies short; --json does not.`,
		Example: `holdfast peek orders
holdfast peek orders --group audit --from 1000 --count 5 --json
holdfast peek orders --id order-41
holdfast peek orders --group default --state delayed --subject 'orders.eu.>'`,
	}, func(ctx context.Context, args []string) error {
		var columns []column
		if ask.Group != "" || ask.State != "" {
			columns = append(columns, deliveriesColumn(), stateColumn())
		}
		if ask.Subject != "" {
			columns = append(columns, subjectColumn())
		}
		ask.PageRequest = part.firstPage()
		return part.show(s, s.caller.Peek(ctx, args[0], ask), "There are no messages.", messageColumns(append(columns, headersColumn())...)...)
	}))
	flags := command.Flags()
	groupFlag(flags, &ask.Group, "show only what this group has yet to confirm, with each one's state")
	flags.Var(wantedFlag("ID", &ask.ID), "id", "show only the messages that were put with this ID")
	flags.Var(wantedFlag("key", &ask.Key), "key", "show only the messages with this key")
	patternFlag(flags, &ask.Subject, "show only the messages whose subjects match this")
	flags.Var(parsedFlag("state", "", &ask.State, parseState), "state", "show only those that are ready, delayed, blocked, in_flight, dead or retained")
	return command
}

func parseState(text string) (wire.State, error) {
	if text == "" {
		return "", errors.New("it cannot be empty")
	}
	state := wire.State(strings.NewReplacer("-", "_", " ", "_").Replace(text))
	return state, state.Validate()
}
