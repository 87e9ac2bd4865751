// Package setting makes errors about a node's settings that can be worded for two
// readers. A Go program gets the names of broker.Config's fields, and the holdfast
// command puts its flags in their place.
package setting

import (
	"errors"
	"fmt"
	"slices"
)

// Field is the name of a field of broker.Config.
type Field string

// The fields that errors name.
const (
	Name          Field = "Name"
	Members       Field = "Members"
	Dir           Field = "Dir"
	Partitions    Field = "Partitions"
	Replicas      Field = "Replicas"
	Zone          Field = "Zone"
	Prefix        Field = "Prefix"
	Reserve       Field = "Reserve"
	Listen        Field = "Listen"
	PeerListen    Field = "PeerListen"
	PeerSecret    Field = "PeerSecret"
	NATSConfig    Field = "NATSConfig"
	NATS          Field = "NATS"
	JetStream     Field = "JetStream"
	LeafURL       Field = "LeafURL"
	HTTP          Field = "HTTP"
	HTTPPassword  Field = "HTTPPassword"
	Profiling     Field = "Profiling"
	Insecure      Field = "Insecure"
	LedgerTuning  Field = "LedgerTuning"
	StorageTuning Field = "StorageTuning"
	Metrics       Field = "Metrics"
)

func (f Field) String() string { return "Config." + string(f) }

// Set is the advice to give a setting: "set Config.Insecure", or "pass --insecure".
type Set Field

func (s Set) String() string { return "set " + Field(s).String() }

// Either is text that differs by more than a setting's name, such as an example.
type Either struct{ Go, Command string }

func (e Either) String() string { return e.Go }

// Errorf is fmt.Errorf, but keeps its arguments, so that ForCommand can word those that
// are a Field, a Set, an Either or another of these errors. Wrap the result only with
// Errorf or errors.Join: fmt.Errorf fixes its wording.
func Errorf(format string, args ...any) error {
	return &settingError{fmt.Errorf(format, args...), format, args}
}

type settingError struct {
	error
	format string
	args   []any
}

func (e *settingError) Unwrap() error { return e.error }

// ForCommand words err with a command's flags. A field that has no flag keeps its name.
func ForCommand(err error, flags map[Field]string) error {
	switch err := err.(type) { //nolint:errorlint // only the outermost error can be worded again
	case *settingError:
		args := slices.Clone(err.args)
		for i, arg := range args {
			args[i] = wordArgument(arg, flags)
		}
		return fmt.Errorf(err.format, args...)
	case interface {
		error
		Unwrap() []error
	}:
		parts := slices.Clone(err.Unwrap())
		// fmt.Errorf with several %w has parts too, but adds words of its own.
		if joined := errors.Join(parts...); joined == nil || joined.Error() != err.Error() {
			return err
		}
		for i, part := range parts {
			parts[i] = ForCommand(part, flags)
		}
		return errors.Join(parts...)
	}
	return err
}

func wordArgument(arg any, flags map[Field]string) any {
	switch arg := arg.(type) {
	case Field:
		if flag, ok := flags[arg]; ok {
			return flag
		}
	case Set:
		if flag, ok := flags[Field(arg)]; ok {
			return "pass " + flag
		}
	case Either:
		return arg.Command
	case error:
		return ForCommand(arg, flags)
	}
	return arg
}
