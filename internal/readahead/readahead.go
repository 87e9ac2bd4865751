// Package readahead passes a hint about coming reads through the files that wrap one another.
package readahead

import "io"

// File is one that takes the hint.
type File interface {
	// ReadAhead starts to bring some bytes into the system's cache, and does not wait for them.
	ReadAhead(offset, length int64)
}

// Ask gives a file the hint, if it takes one.
func Ask(f io.ReaderAt, offset, length int64) {
	if hinted, ok := f.(File); ok {
		hinted.ReadAhead(offset, length)
	}
}
