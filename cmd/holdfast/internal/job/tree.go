package job

import (
	"errors"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// killPatience is how long a kill waits for processes that do not die, such as those stuck on a disk.
const killPatience = 2 * time.Second

// tree is a job's processes: the group of the first, which is its leader, and whatever descends
// from the supervisor.
type tree struct{ leader int }

// noLeader stands for a group that is not to be signalled.
const noLeader = 0

// process is a line of the system's list.
type process struct {
	id, parent int
	zombie     bool
}

// awaitLeader also reaps the orphans that end meanwhile.
func (t tree) awaitLeader() (status syscall.WaitStatus) {
	for {
		id, err := syscall.Wait4(-1, &status, 0, nil)
		if id == t.leader {
			return status
		}
		if err != nil && !errors.Is(err, syscall.EINTR) {
			panic("a job's process is no child of its supervisor: " + err.Error())
		}
	}
}

// reapChildren reports whether any are still running. It is for after awaitLeader.
func reapChildren() (running bool) {
	for {
		if id, err := syscall.Wait4(-1, nil, syscall.WNOHANG, nil); id <= 0 {
			return err == nil
		}
	}
}

// signalGroup signals a job's process group. A job's output may be awaited long after that has
// emptied, so its number may by then be that of a process outside the supervisor's session.
func signalGroup(supervisor, leader int, signal syscall.Signal) {
	if session, err := unix.Getsid(leader); leader == noLeader || err == nil && session != supervisor {
		return
	}
	_ = syscall.Kill(-leader, signal) // it fails only if the group is empty, or another user's
}

// forgetEmptyGroup is for right after awaitLeader, when the group's number cannot yet be another's.
func (t *tree) forgetEmptyGroup() {
	if errors.Is(syscall.Kill(-t.leader, 0), syscall.ESRCH) {
		t.leader = noLeader
	}
}

// signal reports whether it reached a live descendant.
func (t tree) signal(signal syscall.Signal) (reached bool) {
	children := map[int][]process{}
	for _, p := range listProcesses() {
		children[p.parent] = append(children[p.parent], p)
	}
	signalGroup(os.Getpid(), t.leader, signal)
	for parents := []int{os.Getpid()}; len(parents) > 0; parents = parents[1:] {
		for _, p := range children[parents[0]] {
			parents = append(parents, p.id)
			reached = syscall.Kill(p.id, signal) == nil && !p.zombie || reached
		}
		delete(children, parents[0]) // the list is not of one moment, so it may hold a cycle
	}
	return reached
}

// kill returns when the processes are dead. It looks again, for any that were started meanwhile.
func (t tree) kill() {
	signalGroup(os.Getpid(), t.leader, syscall.SIGSTOP) // at once, since listing takes time
	for began := time.Now(); t.signal(syscall.SIGKILL) && time.Since(began) < killPatience; {
		time.Sleep(time.Since(began) / 2)
	}
}

// killLeftovers is kill for after awaitLeader, when there is seldom anything to list.
func (t tree) killLeftovers() {
	signalGroup(os.Getpid(), t.leader, syscall.SIGKILL)
	if reapChildren() {
		t.kill()
	}
}
