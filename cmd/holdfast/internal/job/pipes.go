package job

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"
)

const (
	// pipeSize is what a pipe holds, so one read takes all that is in it and splits no write.
	pipeSize = 64 << 10
	// lateOutput is how long a job's other processes may go on writing after its first has ended.
	lateOutput = 500 * time.Millisecond
)

// pipes is the supervisor's ends of a job's standard streams.
type pipes struct {
	input   *os.File
	outputs []*output
}

type output struct {
	pipe *os.File
	// own is the supervisor's stream of the same name.
	own   *os.File
	ended bool
}

// startProcess starts a job's first process, and feeds it its input.
func startProcess(start order) (_ tree, p *pipes, err error) {
	path, err := exec.LookPath(start.Command[0])
	if err != nil {
		return tree{}, nil, err
	}
	var made [3]struct{ reader, writer *os.File }
	for i := range made {
		reader, writer, failure := os.Pipe()
		made[i].reader, made[i].writer, err = reader, writer, errors.Join(err, failure)
	}
	theirs := []*os.File{made[0].reader, made[1].writer, made[2].writer}
	for _, file := range theirs {
		defer discard(file)
	}
	if start.Direct {
		theirs[1] = os.Stdout
	}
	p = &pipes{made[0].writer, []*output{{pipe: made[1].reader, own: os.Stdout}, {pipe: made[2].reader, own: os.Stderr}}}
	var process *os.Process
	if err == nil {
		// Environ keeps the last of the variables that have one name.
		environment := (&exec.Cmd{Env: start.Environment}).Environ()
		process, err = os.StartProcess(path, start.Command, &os.ProcAttr{Env: environment, Files: theirs, Sys: leaderAttributes()})
	}
	if err != nil {
		for _, file := range []*os.File{p.input, made[1].reader, made[2].reader} {
			discard(file)
		}
		return tree{}, nil, err
	}
	go func() {
		_, _ = p.input.Write(start.Input) // a job need not read it
		discard(p.input)
	}()
	processes := tree{leader: process.Pid}
	_ = process.Release() // the tree does the waiting
	return processes, p, nil
}

// relay sends the output, and closes the channel when each pipe has ended or endSoon's time is up.
func (p *pipes) relay(send func(report)) <-chan struct{} {
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		var relaying sync.WaitGroup
		relaying.Go(func() { p.outputs[0].relay(func(data []byte) { send(report{Stdout: data}) }) })
		p.outputs[1].relay(func(data []byte) { send(report{Stderr: data}) })
		relaying.Wait()
	}()
	return sent
}

func (o *output) relay(send func([]byte)) {
	buffer := make([]byte, pipeSize)
	for {
		n, err := o.pipe.Read(buffer)
		late := errors.Is(err, os.ErrDeadlineExceeded)
		if late {
			// A slow reader may have held up what the job wrote in good time.
			n, err = o.readNow(buffer)
		}
		if n > 0 {
			send(buffer[:n])
		}
		o.ended = err != nil
		if o.ended || late {
			return
		}
	}
}

// readNow takes what is in the pipe, without waiting for more.
func (o *output) readNow(buffer []byte) (n int, err error) {
	raw, err := o.pipe.SyscallConn()
	if err == nil {
		err = raw.Control(func(fd uintptr) { n, _ = syscall.Read(int(fd), buffer) })
	}
	if err == nil && n == 0 {
		err = io.EOF
	}
	return max(n, 0), err
}

func (p *pipes) endSoon() {
	for _, o := range p.outputs {
		_ = o.pipe.SetReadDeadline(time.Now().Add(lateOutput)) // an open pipe takes one
	}
}

// stillOpen reports, after relay, whether some process may yet write.
func (p *pipes) stillOpen() bool { return !p.outputs[0].ended || !p.outputs[1].ended }

// finish closes the pipes, once it has copied what any processes that were left behind write.
func (p *pipes) finish() {
	discard(p.input)
	var copying sync.WaitGroup
	for _, o := range p.outputs {
		copying.Go(func() {
			defer discard(o.pipe)
			if !o.ended && o.pipe.SetReadDeadline(time.Time{}) == nil {
				_, _ = io.Copy(o.own, o.pipe) // after a failure their writes fail too
			}
		})
	}
	copying.Wait()
}
