package job

import (
	"bytes"
	"os"
	"os/exec"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// ownProgram names the running build, even if an upgrade has replaced its file.
func ownProgram() (string, error) {
	const running = "/proc/self/exe"
	if _, err := os.Stat(running); err != nil {
		return exec.LookPath(os.Args[0])
	}
	return running, nil
}

// becomeSupervisor makes this process the parent of its descendants' orphans, so that none
// leaves the tree. Without that, a job's process group is still killed.
func becomeSupervisor() {
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
	_ = os.WriteFile("/proc/self/comm", []byte(supervisorName), 0) // for ps, which would say "exe"
}

func leaderAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}

func listProcesses() (list []process) {
	// The numbers in another PID namespace's /proc would name the wrong processes.
	if self, _ := os.Readlink("/proc/self"); self != strconv.Itoa(os.Getpid()) {
		return nil
	}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		id, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		// The line is "id (name) state parent …", and the name may hold anything.
		line, _ := os.ReadFile("/proc/" + entry.Name() + "/stat")
		if fields := bytes.Fields(line[bytes.LastIndexByte(line, ')')+1:]); len(fields) >= 2 {
			parent, _ := strconv.Atoi(string(fields[1]))
			list = append(list, process{id: id, parent: parent, zombie: fields[0][0] == 'Z'})
		}
	}
	return list
}
