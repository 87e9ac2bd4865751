package cli

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf16"

	"github.com/stretchr/testify/require"
)

func readLines(from io.Reader, longest int) (lines []string, numbers []int, err error) {
	for r := newLineReader(from, longest); ; {
		line, err := r.next()
		if errors.Is(err, io.EOF) {
			return lines, numbers, nil
		} else if err != nil {
			return lines, append(numbers, r.number), err
		}
		lines, numbers = append(lines, string(line)), append(numbers, r.number)
	}
}

func wide(order binary.AppendByteOrder, text string) string {
	var out []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		out = order.AppendUint16(out, unit)
	}
	return string(out)
}

func TestLinesAsPeopleSaveThem(t *testing.T) {
	const windows = "\ufeff one \r\n\r\n \t\r\ntwo é😀\r\n"
	for name, text := range map[string]string{
		"unix":             " one \n\n \t\ntwo é😀\n",
		"no final newline": " one \n\n\ntwo é😀",
		"windows":          windows,
		"UTF-16LE":         wide(binary.LittleEndian, windows),
		"UTF-16BE":         wide(binary.BigEndian, windows),
	} {
		for _, from := range []io.Reader{strings.NewReader(text), iotest.OneByteReader(strings.NewReader(text))} {
			lines, numbers, err := readLines(from, 100)
			require.NoError(t, err, name)
			require.Equal(t, []string{" one ", "two é😀"}, lines, name)
			require.Equal(t, []int{1, 4}, numbers, name)
		}
	}
}

func TestOtherBytesPassUnchanged(t *testing.T) {
	want := []string{"\xef\xbb", "\ufeffnot at the start", "10%\r20%", "caf\xe9\x00", strings.Repeat("x", 3*lineBuffer)}
	lines, _, err := readLines(strings.NewReader(strings.Join(want, "\r\n")), 3*lineBuffer)
	require.NoError(t, err)
	require.Equal(t, want, lines)
}

func TestLinesThatCannotBeReadAreNamed(t *testing.T) {
	for want, c := range map[string]struct {
		from io.Reader
		line int
	}{
		"CR alone":           {strings.NewReader("one\rtwo\r"), 1},
		"UTF-32":             {strings.NewReader("\xff\xfe\x00\x00a\x00\x00\x00"), 1},
		"no byte-order mark": {strings.NewReader(wide(binary.LittleEndian, "one\ntwo\n")), 1},
		"half a character":   {strings.NewReader(wide(binary.LittleEndian, "\ufeffone\ntwo") + "x"), 2},
		"longer than":        {strings.NewReader("one\n\n" + strings.Repeat("x", 5*lineBuffer)), 3},
		"unplugged":          {io.MultiReader(strings.NewReader("one\nhalf a li"), iotest.ErrReader(errors.New("unplugged"))), 2},
	} {
		lines, numbers, err := readLines(c.from, 100)
		require.ErrorContains(t, err, want)
		require.Equal(t, c.line, numbers[len(numbers)-1], want)
		require.Subset(t, []string{"one"}, lines, want)
	}
}

func TestALineIsNotHeldBackForTheNext(t *testing.T) {
	from, to := io.Pipe()
	defer func() { require.NoError(t, to.Close()) }()
	go func() { _, _ = io.WriteString(to, "a\n") }()
	ctx, interrupt := context.WithCancel(t.Context())
	r := newLineReader(interruptible(ctx, from), 100)

	line, err := r.next()
	require.NoError(t, err)
	require.Equal(t, "a", string(line))
	go interrupt()
	_, err = r.next()
	require.ErrorIs(t, err, context.Canceled)
}

func FuzzLines(f *testing.F) {
	f.Add([]byte("\ufeffone\r\n\r\ntwo"))
	f.Add([]byte(wide(binary.BigEndian, "\ufeffone 😀\ntwo")))
	f.Fuzz(func(t *testing.T, data []byte) {
		lines, _, err := readLines(bytes.NewReader(data), 64)
		piecemeal, _, piecemealErr := readLines(iotest.OneByteReader(bytes.NewReader(data)), 64)
		require.Equal(t, lines, piecemeal)
		require.Equal(t, err == nil, piecemealErr == nil)
		if err != nil || bytes.HasPrefix(data, []byte("\xff\xfe")) || bytes.HasPrefix(data, []byte("\xfe\xff")) {
			return
		}
		var want []string
		for line := range strings.SplitSeq(strings.TrimPrefix(string(data), "\ufeff"), "\n") {
			if strings.Trim(line, " \t\r") != "" {
				want = append(want, strings.TrimSuffix(line, "\r"))
			}
		}
		require.Equal(t, want, lines)
	})
}
