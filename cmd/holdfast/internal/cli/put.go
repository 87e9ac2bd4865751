package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/internal/wire"
)

func putCommand(s *session) *cobra.Command {
	var file string
	m := client.Message{Header: nats.Header{}}
	command := s.command(&cobra.Command{
		Use:   "put QUEUE [BODY]",
		Short: "Store a message, or one for each line of standard input",
		Long: `Store a message, and wait until a majority of the queue's replicas have it on disk.

With no BODY and no --file, each line of standard input is a message, in order.
Blank lines, a leading byte-order mark and the CR of a CRLF are not stored. The
first line that fails ends the command, and no line after it is stored.`,
		Example: `holdfast put orders '{"id":41}'
holdfast put orders < orders.jsonl
holdfast put orders paid --key customer-7 --delay 10m -H Trace-Id:abc
holdfast put events refund --subject events.eu.refund --priority 9 --ttl 1h
holdfast put photos --file cat.jpg --id cat-1`,
		PreRunE: func(_ *cobra.Command, args []string) error {
			if file != "" && len(args) > 1 {
				return errors.New("give a BODY or --file, not both")
			}
			if m.Delay != 0 && !m.At.IsZero() {
				return errors.New("give --delay or --at, not both")
			}
			// Treat an ID header as --id. Left as a header it would give every line the same
			// ID, and make each a duplicate of the first.
			for name, values := range m.Header {
				if strings.EqualFold(name, wire.HeaderID) {
					if m.ID != "" || len(values) > 1 {
						return errors.New("the message's ID is given twice")
					}
					m.ID = values[0]
					delete(m.Header, name)
				}
			}
			return nil
		},
	}, func(ctx context.Context, args []string) (err error) {
		switch {
		case len(args) > 1:
			m.Body = []byte(args[1])
		case file == "":
			return s.putLines(ctx, args[0], m)
		default:
			m.Body, err = s.readBody(ctx, file)
			if err != nil {
				return err
			}
		}
		return s.putOne(ctx, args[0], m)
	})
	flags := command.Flags()
	flags.StringVarP(&file, "file", "f", "", "store this whole `file` as one message, byte for byte; - is standard input")
	flags.StringVar(&m.Key, "key", "", "messages with the same `key` are handled one at a time, in order")
	flags.StringVar(&m.ID, "id", "", "a repeat with this `ID` is stored once; lines get ID-1, ID-2 and so on, by line number")
	flags.Var(durationFlag(&m.Delay), "delay", "do not deliver before this time has passed")
	flags.Var(parsedFlag("time", "", &m.At, parseTime), "at", "do not deliver before this RFC 3339 time")
	flags.Var(parsedFlag("duration", "", &m.TTL, parseTTL), "ttl", "the message expires at this age; never exempts it from the queue's max-age")
	flags.Var(wantedFlag("subject", &m.Subject), "subject", "store it under this subject, which the queue must capture")
	priorityFlag(flags, &m.Priority)
	headerFlag(flags, m.Header)
	return command
}

func parseTTL(text string) (time.Duration, error) {
	if text == "never" {
		return client.Forever, nil
	}
	return parseDuration[time.Duration](text)
}

func priorityFlag(flags *pflag.FlagSet, into *int) {
	flags.Var(countFlag(into, 0, 9), "priority", "from 0 to 9; among ready messages, higher goes first")
}

func headerFlag(flags *pflag.FlagSet, header nats.Header) {
	flags.VarP(flagValue{kind: "name:value", set: func(text string) error { return addHeader(header, text) }},
		"header", "H", "add a header; may be repeated")
}

// addHeader takes "Name: value" or "Name=value".
func addHeader(header nats.Header, text string) error {
	at := strings.IndexAny(text, ":=")
	if at < 1 {
		return errors.New("give a header as Name:value")
	}
	header.Add(strings.TrimSpace(text[:at]), strings.TrimSpace(text[at+1:]))
	return nil
}

func (s *session) largestBody() int { return int(s.caller.Conn.MaxPayload()) - wire.Headroom }

func (s *session) readBody(ctx context.Context, path string) ([]byte, error) {
	from, name := s.in, "standard input"
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer closeRead(file)
		from, name = file, path
	}
	limit := s.largestBody()
	body, err := io.ReadAll(io.LimitReader(interruptible(ctx, from), int64(limit)+1))
	if err == nil && len(body) > limit {
		err = wire.Errorf(wire.CodeTooLarge, "%s has more than the limit of %d bytes; split it, or raise NATS's max_payload", name, limit)
	}
	return body, err
}

// closeRead closes a file that was only read, which can lose nothing.
func closeRead(file *os.File) { _ = file.Close() }

func (s *session) putOne(ctx context.Context, queue string, m client.Message) error {
	receipt, err := s.client.Put(ctx, queue, m)
	if err != nil {
		return err
	}
	text := fmt.Sprintf("Stored in %s as seq %d.", queue, receipt.Seq)
	if receipt.Duplicate {
		text = fmt.Sprintf("Already in %s as seq %d, with the same ID.", queue, receipt.Seq)
	}
	return s.report(wire.PutReply{Queue: queue, Seq: receipt.Seq, Duplicate: receipt.Duplicate}, text)
}

// putSummary is the result of putting lines.
type putSummary struct {
	Queue      string `json:"stream"`
	Stored     int    `json:"stored"`
	Duplicates int    `json:"duplicates"`
	// FirstSeq and LastSeq are those of the stored lines. Other puts may lie between.
	FirstSeq uint64 `json:"first_seq,omitempty"`
	LastSeq  uint64 `json:"last_seq,omitempty"`
}

func (p *putSummary) add(receipt client.Receipt) {
	if receipt.Duplicate {
		p.Duplicates++
		return
	}
	p.Stored++
	if p.Stored == 1 {
		p.FirstSeq = receipt.Seq
	}
	p.LastSeq = receipt.Seq
}

func (p *putSummary) String() string {
	text := fmt.Sprintf("Stored %s in %s", plural(p.Stored, "message"), p.Queue)
	if p.Duplicates > 0 {
		text += fmt.Sprintf(", and skipped %s", plural(p.Duplicates, "duplicate"))
	}
	return text + "."
}

// sentLine is a line's put, or the error that ended the input at that line.
type sentLine struct {
	number  int
	pending client.Pending
	err     error
}

// linesAhead is how many lines may await their outcome.
const linesAhead = 32 << 10

func (s *session) putLines(ctx context.Context, queue string, template client.Message) error {
	producer, err := s.client.Producer(queue, client.ProducerOptions{StopOnError: true})
	if err != nil {
		return err
	}
	if isTerminal(s.in) {
		fmt.Fprintln(s.errOut, "Type a message on each line. End with Ctrl-D.")
	}
	reading, stopReading := context.WithCancel(ctx)
	sent := make(chan sentLine, linesAhead)
	go sendLines(reading, newLineReader(interruptible(reading, s.in), s.largestBody()), producer, template, sent)
	defer func() {
		stopReading()
		for open := true; open; {
			_, open = <-sent
		}
	}()

	// An interruption ends the input. What has been sent is still waited for, so
	// that the user learns exactly where it ended.
	waiting, summary := context.WithoutCancel(ctx), putSummary{Queue: queue}
	for line := range sent {
		var receipt client.Receipt
		if line.err == nil {
			receipt, line.err = line.pending.Wait(waiting)
		}
		if line.err != nil {
			return stoppedAt(line, summary)
		}
		summary.add(receipt)
	}
	return s.report(summary, summary.String())
}

func sendLines(ctx context.Context, lines *lineReader, producer *client.Producer, m client.Message, sent chan<- sentLine) {
	defer close(sent)
	for id := m.ID; ; {
		var line sentLine
		m.Body, line.err = lines.next()
		if errors.Is(line.err, io.EOF) {
			return
		}
		line.number = lines.number
		if id != "" {
			m.ID = id + "-" + strconv.Itoa(line.number)
		}
		if line.err == nil {
			line.pending, line.err = producer.PutAsync(ctx, m)
		}
		sent <- line
		if line.err != nil {
			return
		}
	}
}

func stoppedAt(line sentLine, summary putSummary) error {
	rest := fmt.Sprintf("Nothing from line %d on is stored", line.number)
	if errors.Is(line.err, client.ErrOutcomeUnknown) {
		rest = fmt.Sprintf("Some lines from %d on may be stored too; an input that is put with --id can safely be put again", line.number)
	} else if summary.Stored+summary.Duplicates > 0 {
		rest += fmt.Sprintf("; 'tail -n +%d' gives the rest", line.number)
	}
	return fmt.Errorf("line %d: %w\n%s %s", line.number, line.err, summary.String(), rest)
}
