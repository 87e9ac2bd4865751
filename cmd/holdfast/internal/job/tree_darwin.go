package job

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

func ownProgram() (string, error) { return os.Executable() }

// becomeSupervisor does nothing, since macOS gives every orphan to launchd. One that has also
// left the job's process group is out of reach.
func becomeSupervisor() {}

func leaderAttributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }

func listProcesses() (list []process) {
	const stateZombie = 5
	all, _ := unix.SysctlKinfoProcSlice("kern.proc.all") // without it, the process group is still killed
	for i := range all {
		p := &all[i]
		list = append(list, process{id: int(p.Proc.P_pid), parent: int(p.Eproc.Ppid), zombie: p.Proc.P_stat == stateZombie})
	}
	return list
}
