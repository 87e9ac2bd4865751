package cli

import (
	"errors"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// watchSignals passes a second request to stop, and Ctrl-Z, on to the jobs, which the terminal does not reach.
func (w *worker) watchSignals() (stop func()) {
	requests := 0
	stopCounting := onSignals(func() {
		requests++
		switch {
		case requests == 2:
			w.abort(errors.New("ended by a second signal, with its running jobs"))
		case requests > 2:
			os.Exit(exitFailed) // the cluster, or whoever reads the output, is not answering
		}
	}, os.Interrupt, syscall.SIGTERM)
	stopSuspending := onSignals(w.suspend, syscall.SIGTSTP)
	return func() {
		stopCounting()
		stopSuspending()
	}
}

// suspend stops the jobs and then this process, and returns when that has been continued.
func (w *worker) suspend() {
	defer w.runner.Suspend()()
	continued := make(chan os.Signal, 1)
	signal.Notify(continued, syscall.SIGCONT)
	defer signal.Stop(continued)
	_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP) // a process may always signal itself
	select {
	case <-continued:
	case <-time.After(time.Second): // a container's first process cannot stop itself
	}
}
