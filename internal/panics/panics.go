// Package panics turns a panic into an error, so that a broken invariant stops one
// part of a node and not the process.
package panics

import (
	"fmt"
	"runtime/debug"
)

// Error is a panic that was caught.
type Error struct {
	Value string
	Stack []byte
	// Cause is the panic's value, if that was an error.
	Cause error
}

func (e *Error) Error() string { return "panic: " + e.Value }

func (e *Error) Unwrap() error { return e.Cause }

// Catch runs f, and returns its error, or an *Error if it panics.
func Catch(f func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			cause, _ := value.(error)
			err = &Error{Value: fmt.Sprint(value), Stack: debug.Stack(), Cause: cause}
		}
	}()
	return f()
}
