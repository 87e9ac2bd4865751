package job

import (
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A worker and a supervisor exchange gobs over a socket, which is the supervisor's standard
// input. Each job is one orderStart and any other orders one way, and reports the other way,
// of which the last has End.

type orderKind byte

const (
	orderStart orderKind = iota + 1
	orderExtend
	orderSuspend
	orderResume
	orderKill
)

type order struct {
	Kind orderKind
	// Until, in orderStart and orderExtend, is when the job must be over.
	Until moment

	Command, Environment []string
	Input                []byte
	Timeout              time.Duration
	// Direct gives the job the supervisor's own standard output.
	Direct bool
}

// report has one of its fields.
type report struct {
	Leader         int
	Stdout, Stderr []byte
	End            *end
}

type end struct {
	// StartError is set if the job never ran, and Errno if the system said why.
	StartError string
	Errno      syscall.Errno

	Ending Ending
	Status syscall.WaitStatus
	// Retired is set if the supervisor takes no more jobs.
	Retired bool
}

// moment is a reading of the machine's monotonic clock. Unlike a duration, it means the same
// however long its message was on the way.
type moment time.Duration

func now() moment {
	var reading unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &reading) // it fails only for a clock that does not exist
	return moment(reading.Nano())
}

// momentOf errs on the early side, if the process is stopped between its two readings.
func momentOf(t time.Time) moment {
	before := now()
	return before + moment(max(time.Until(t), 0))
}

func (m moment) left() time.Duration { return time.Duration(m - now()) }
