// Command mutate checks that the simulator is harsh enough. Each patch in
// storagemgr/internal/sim/testdata breaks one rule of the product. For each, it builds the
// simulator with the patch laid over the source, which stays as it is, and says how
// many seeds it took to notice and which stories did.
//
//	go run ./storagemgr/internal/sim/mutate [-seeds N] [PATCH...]
//
// Run it from the top of the repository. It fails if a patch goes unnoticed.
package main

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
)

const simulator = "./storagemgr/internal/sim"

var (
	failedSeed  = regexp.MustCompile(`seed (\d+): ([^:\n]+)`)
	failedStory = regexp.MustCompile(`(?m)^--- FAIL: (\w+)`)
)

func main() {
	seeds := flag.Int("seeds", 5000, "give up after this many seeds")
	flag.Parse()
	if err := run(flag.Args(), *seeds); err != nil {
		fmt.Fprintln(os.Stderr, "mutate:", err)
		os.Exit(1)
	}
}

func run(patches []string, seeds int) (err error) {
	if len(patches) == 0 {
		patches, err = filepath.Glob(simulator + "/testdata/*.patch")
		if err != nil || len(patches) == 0 {
			return errors.New("no patches found; run this from the top of the repository")
		}
	}
	for _, patch := range patches {
		if failure := try(patch, seeds); failure != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", patch, failure))
		}
	}
	return err
}

func try(patch string, seeds int) (err error) {
	dir, err := os.MkdirTemp("", "mutate")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	binary, err := build(patch, dir)
	if err != nil {
		return err
	}
	// These are meant to fail, so their output says more than their status.
	soak, _ := exec.Command(binary, "-test.run", "^TestSeeds$", "-seeds", strconv.Itoa(seeds)).CombinedOutput()
	stories, _ := exec.Command(binary, "-test.skip", "Seed").CombinedOutput()

	seed, failed := failedSeed.FindSubmatch(soak), failedStory.FindAllSubmatch(stories, -1)
	verdict := fmt.Sprintf("not in %d seeds", seeds)
	if seed != nil {
		verdict = fmt.Sprintf("seed %s (%s)", seed[1], seed[2])
	}
	fmt.Printf("%-34s %s\n", strings.TrimSuffix(filepath.Base(patch), ".patch"), verdict)
	for _, story := range failed {
		fmt.Printf("%34s   %s\n", "", story[1])
	}
	if seed == nil && len(failed) == 0 {
		return errors.New("unnoticed")
	}
	return nil
}

// build compiles the simulator's tests with the patch, in dir.
func build(patch, dir string) (binary string, err error) {
	text, err := os.ReadFile(patch)
	if err != nil {
		return "", err
	}
	files, err := apply(string(text), os.DirFS("."))
	if err != nil {
		return "", err
	}
	overlay := struct{ Replace map[string]string }{map[string]string{}}
	for path, source := range files {
		overlay.Replace[path] = filepath.Join(dir, strings.ReplaceAll(path, "/", "_"))
		if err := os.WriteFile(overlay.Replace[path], []byte(source), 0o600); err != nil {
			return "", err
		}
	}
	listing, err := json.Marshal(overlay)
	if err != nil {
		return "", err
	}
	binary, overlayPath := filepath.Join(dir, "sim.test"), filepath.Join(dir, "overlay.json")
	if err := os.WriteFile(overlayPath, listing, 0o600); err != nil {
		return "", err
	}
	if output, err := exec.Command("go", "test", "-c", "-vet=off", "-overlay", overlayPath, "-o", binary, simulator).CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w\n%s", err, output)
	}
	return binary, nil
}
