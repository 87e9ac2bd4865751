package cli

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"unicode/utf16"
	"unicode/utf8"
)

// lineReader reads text as people save it, a message to a line. It leaves out
// blank lines, a leading byte-order mark and the CR of a CRLF, and converts
// UTF-16 that has a byte-order mark to UTF-8. All other bytes pass unchanged.
type lineReader struct {
	from    *bufio.Reader
	longest int
	// number is that of the line last read, from 1.
	number int
	long   []byte
}

const lineBuffer = 64 << 10

func newLineReader(from io.Reader, longest int) *lineReader {
	return &lineReader{from: bufio.NewReaderSize(from, lineBuffer), longest: longest}
}

// next returns a line that is valid until the next call, or io.EOF.
func (r *lineReader) next() ([]byte, error) {
	if r.number == 0 {
		if err := r.skipBOM(); err != nil {
			r.number++
			return nil, err
		}
	}
	for {
		r.number++
		line, err := r.read()
		if err != nil {
			return nil, err
		}
		if len(bytes.TrimLeft(line, " \t\r")) > 0 {
			return line, nil
		}
	}
}

// skipBOM acts on a byte-order mark. It peeks at no more bytes than it must, because
// the next may take long to arrive.
func (r *lineReader) skipBOM() error {
	starts := func(mark string) bool {
		for n := 1; n <= len(mark); n++ {
			if start, _ := r.from.Peek(n); string(start) != mark[:n] {
				return false
			}
		}
		_, err := r.from.Discard(len(mark))
		return err == nil
	}
	if _, err := r.from.Peek(1); err != nil {
		return err
	}
	switch {
	case starts("\xef\xbb\xbf"):
	case starts("\xff\xfe\x00\x00"), starts("\x00\x00\xfe\xff"):
		return errors.New("the text is UTF-32; save it as UTF-8")
	case starts("\xff\xfe"):
		r.from = bufio.NewReaderSize(&utf16Reader{from: r.from, order: binary.LittleEndian}, lineBuffer)
	case starts("\xfe\xff"):
		r.from = bufio.NewReaderSize(&utf16Reader{from: r.from, order: binary.BigEndian}, lineBuffer)
	}
	return nil
}

func (r *lineReader) read() ([]byte, error) {
	line, err := r.from.ReadSlice('\n')
	if errors.Is(err, bufio.ErrBufferFull) {
		r.long = append(r.long[:0], line...)
		for errors.Is(err, bufio.ErrBufferFull) && len(r.long) <= r.longest+len("\r") {
			line, err = r.from.ReadSlice('\n')
			r.long = append(r.long, line...)
		}
		line = r.long
	}
	if err != nil && !errors.Is(err, bufio.ErrBufferFull) && (len(line) == 0 || !errors.Is(err, io.EOF)) {
		return nil, err // part of a line is no message
	}
	line = bytes.TrimSuffix(bytes.TrimSuffix(line, []byte("\n")), []byte("\r"))
	switch {
	case r.number == 1 && err != nil && bytes.ContainsRune(line, '\r'):
		return nil, errors.New(`the lines end in CR alone; convert them with tr '\r' '\n', or store it all as one message with --file`)
	case r.number == 1 && looksLikeUTF16(line):
		return nil, errors.New("the text looks like UTF-16 with no byte-order mark; save it as UTF-8, or store it all as one message with --file")
	case len(line) > r.longest:
		return nil, fmt.Errorf("too_large: it is longer than the limit of %d bytes; split it, or raise NATS's max_payload", r.longest)
	}
	return line, nil
}

// looksLikeUTF16 reports whether every other byte of a line is zero, and no others.
func looksLikeUTF16(line []byte) bool {
	for i := 1; i < len(line); i++ {
		if (line[i] == 0) == (line[i-1] == 0) {
			return false
		}
	}
	return len(line) >= 4
}

// utf16Reader converts UTF-16 to UTF-8.
type utf16Reader struct {
	from  *bufio.Reader
	order binary.ByteOrder
	// converted is yet to be read, and comes before err.
	converted bytes.Buffer
	err       error
}

func (r *utf16Reader) Read(into []byte) (int, error) {
	for r.err == nil && (r.converted.Len() == 0 || r.converted.Len() < len(into) && r.from.Buffered() >= 2) {
		var c rune
		c, r.err = r.character()
		if r.err == nil {
			r.converted.WriteRune(c)
		}
	}
	if r.converted.Len() == 0 {
		return 0, r.err
	}
	return r.converted.Read(into)
}

func (r *utf16Reader) character() (rune, error) {
	c, err := r.unit()
	if err == nil && utf16.IsSurrogate(c) {
		var low rune
		low, err = r.unit()
		c = utf16.DecodeRune(c, low)
		if errors.Is(err, io.EOF) || err == nil && c == utf8.RuneError {
			err = io.ErrUnexpectedEOF
		}
	}
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return 0, errors.New("the text starts as UTF-16 but has half a character here; save it as UTF-8")
	}
	return c, err
}

func (r *utf16Reader) unit() (rune, error) {
	var unit [2]byte
	_, err := io.ReadFull(r.from, unit[:])
	return rune(r.order.Uint16(unit[:])), err
}

// interruptible returns a reader that fails once ctx ends, even in the middle of a read that blocks.
func interruptible(ctx context.Context, from io.Reader) io.Reader {
	return &contextReader{ctx: ctx, from: from}
}

type contextReader struct {
	ctx  context.Context
	from io.Reader
	// buffer is not the caller's, since an abandoned read may still fill it.
	buffer [lineBuffer]byte
}

func (r *contextReader) Read(into []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	var n int
	buffer, done := r.buffer[:min(len(into), len(r.buffer))], make(chan error, 1)
	go func() {
		var err error
		n, err = r.from.Read(buffer)
		done <- err
	}()
	select {
	case err := <-done:
		return copy(into, buffer[:n]), err
	case <-r.ctx.Done():
		return 0, r.ctx.Err()
	}
}
