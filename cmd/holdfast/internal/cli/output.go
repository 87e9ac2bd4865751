package cli

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/holdfast/holdfast/internal/wire"
)

func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// jsonLine encodes a value on one line. It also escapes the characters that JSON
// allows but a terminal would act on.
func jsonLine(value any) []byte {
	encoded := wire.Encode(value)
	if !bytes.ContainsFunc(encoded, isControl) {
		return append(encoded, '\n')
	}
	var line []byte
	for _, r := range string(encoded) {
		if isControl(r) {
			line = fmt.Appendf(line, `\u%04x`, r)
		} else {
			line = utf8.AppendRune(line, r)
		}
	}
	return append(line, '\n')
}

// report prints a command's result: the value with --json, and otherwise the text.
func (s *session) report(value any, text string) error {
	if s.json {
		return s.write(jsonLine(value))
	}
	return s.write([]byte(strings.TrimSuffix(text, "\n") + "\n"))
}

func (s *session) write(data []byte) error {
	if _, err := s.out.Write(data); err != nil {
		return fmt.Errorf("writing the output: %w", err)
	}
	return nil
}

// table lines up rows of cells, and makes each cell printable.
type table struct {
	text    strings.Builder
	columns *tabwriter.Writer
}

func newTable(heading ...any) *table {
	t := &table{}
	t.columns = tabwriter.NewWriter(&t.text, 0, 0, 2, ' ', 0)
	if len(heading) > 0 {
		t.row(heading...)
	}
	return t
}

func (t *table) row(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		texts[i] = printable(fmt.Sprint(cell))
	}
	fmt.Fprintln(t.columns, strings.Join(texts, "\t"))
}

func (t *table) String() string {
	_ = t.columns.Flush() // a strings.Builder never fails
	var out strings.Builder
	for line := range strings.Lines(t.text.String()) {
		out.WriteString(strings.TrimRight(line, " \n") + "\n")
	}
	return out.String()
}

// progress is a line on standard error that says how far a long job has come. A
// terminal has it redrawn, and anything else gets a new line now and then.
type progress struct {
	out      io.Writer
	terminal bool
	shown    string
	next     time.Time
}

func (s *session) progress() *progress {
	return &progress{out: s.errOut, terminal: isTerminal(s.errOut)}
}

const eraseLine = "\r\x1b[K"

func (p *progress) show(format string, args ...any) {
	now := time.Now()
	if now.Before(p.next) {
		return
	}
	text := printable(fmt.Sprintf(format, args...))
	switch {
	case text == p.shown:
	case p.terminal:
		// Wrapping is off meanwhile, since only the last row could be erased.
		fmt.Fprint(p.out, eraseLine+"\x1b[?7l"+text+"\x1b[?7h")
		p.shown, p.next = text, now.Add(100*time.Millisecond)
	default:
		fmt.Fprintln(p.out, text)
		p.shown, p.next = text, now.Add(2*time.Second)
	}
}

func (p *progress) clear() {
	if p.terminal && p.shown != "" {
		fmt.Fprint(p.out, eraseLine)
	}
	p.shown, p.next = "", time.Time{}
}

// yesFlag is the --yes of a command that destroys something.
type yesFlag struct{ given bool }

func (y *yesFlag) register(command *cobra.Command) *cobra.Command {
	command.Flags().BoolVarP(&y.given, "yes", "y", false, "do not ask first")
	return command
}

// require returns nil if --yes was given, or the user says yes at a terminal. It asks
// nowhere else, since standard input may be a script's own data. The effect is worded as
// in "delete queue orders", and describe is called only if that is needed.
func (y *yesFlag) require(ctx context.Context, s *session, describe func() (effect string, err error)) error {
	if y.given {
		return nil
	}
	effect, err := describe()
	if err != nil {
		return err
	}
	if !isTerminal(s.in) {
		return usagef("this would %s; add --yes to go ahead", effect)
	}
	return ask(interruptible(ctx, s.in), s.errOut, effect)
}

func ask(in io.Reader, out io.Writer, effect string) error {
	fmt.Fprintf(out, "This will %s. Go ahead? [y/N] ", printable(effect))
	answer, err := bufio.NewReader(in).ReadString('\n')
	if err != nil {
		fmt.Fprintln(out)
	}
	answer = strings.ToLower(strings.TrimSpace(answer))
	if answer != "y" && answer != "yes" {
		return errors.New("nothing was changed")
	}
	return nil
}

// plural gives "1 message" or "2 messages".
func plural[N int | uint64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

// roughSize rounds an amount of bytes for reading.
func roughSize(bytes uint64) string {
	if bytes < 1<<10 {
		return fmt.Sprintf("%d B", bytes)
	}
	amount, unit := float64(bytes)/(1<<10), 0
	for ; amount >= 1<<10; unit++ {
		amount /= 1 << 10
	}
	return fmt.Sprintf("%.1f %ciB", amount, "KMGTPE"[unit])
}

// roughAge rounds a duration for reading.
func roughAge(age time.Duration) string {
	switch {
	case age < time.Second:
		age = max(age, 0).Round(time.Millisecond)
	case age < time.Hour:
		age = age.Round(time.Second)
	default:
		age = age.Round(time.Minute)
	}
	return wire.Duration(age).String()
}

func percent(part, whole uint64) uint64 {
	if part >= whole {
		return 100
	}
	return uint64(float64(part) / float64(whole) * 100)
}
