// Bench compares Holdfast with JetStream, on three real processes of each on loopback.
//
//	go run ./itests/bench                 the whole table
//	go run ./itests/bench -only 1KiB      the rows whose names match
//	go run ./itests/bench -growth         Holdfast alone, at great sizes
//	go run ./itests/bench -slow           Holdfast on a disk whose syncs take 2 ms longer
//	go run ./itests/bench -against FILE   this checkout beside another build of holdfast
//
// Run it from the checkout, on a Linux machine that is doing nothing else.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"time"
)

// bench is one run of the command.
type bench struct {
	dir string
	// length is that of each measurement of a rate.
	length time.Duration
	// profiles is a folder for profiles of Holdfast's nodes, or empty.
	profiles string
}

// workload measures some figures on a new cluster.
type workload struct {
	name    string
	figures []figure
	run     func(*bench, system) ([]float64, error)
	// once is set for those too long to repeat, and syncedOnly for those on which
	// JetStream's syncing has no bearing.
	once, syncedOnly bool
}

// figure is one row of the table.
type figure struct{ name, unit string }

func main() {
	only := flag.String("only", "", "run the workloads whose names match this `regexp`")
	systems := flag.String("systems", "", "run the systems whose names match this `regexp`")
	rounds := flag.Int("rounds", 3, "how many times to measure each workload")
	growth := flag.Bool("growth", false, "run the long workloads that measure Holdfast against itself")
	slow := flag.Bool("slow", false, "compare Holdfast on a disk whose syncs take 2 ms longer with Holdfast on this one")
	against := flag.String("against", "", "compare with the holdfast command in this `file`, in place of JetStream")
	parent := flag.String("dir", "", "the `folder`, on the disk to measure, to put the clusters' data in")
	var b bench
	flag.DurationVar(&b.length, "length", 3*time.Second, "how long to measure each rate")
	flag.StringVar(&b.profiles, "profiles", "", "write CPU profiles of Holdfast's nodes to this `folder`")
	flag.Parse()

	chosen := func(pattern, name string) bool {
		match, err := regexp.MatchString(pattern, name)
		exitOn(err)
		return match
	}
	workloads, kinds := comparisons(), allKinds()
	switch {
	case *growth:
		workloads, kinds = growthWorkloads(), kinds[:1]
	case *slow:
		workloads, kinds = slowWorkloads(), []kind{slowKind(), kinds[0]}
	}
	if *against != "" {
		kinds = []kind{kinds[0], {name: "The other build", binary: *against, layOut: layOutHoldfast}}
	}
	workloads = slices.DeleteFunc(workloads, func(w workload) bool { return !chosen(*only, w.name) })
	kinds = slices.DeleteFunc(kinds, func(k kind) bool { return !chosen(*systems, k.name) })
	if len(workloads) == 0 || len(kinds) == 0 || *rounds < 1 {
		exitOn(errors.New("nothing to run: check -only, -systems and -rounds"))
	}

	var err error
	b.dir, err = os.MkdirTemp(*parent, "holdfast-bench-")
	exitOn(err)
	exitOn(errors.Join(b.run(workloads, kinds, *rounds), os.RemoveAll(b.dir)))
}

func exitOn(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func (b *bench) run(workloads []workload, kinds []kind, rounds int) (err error) {
	for i := range kinds {
		if err := kinds[i].build(b.dir); err != nil {
			return err
		}
	}
	printHeading(kinds)
	for _, w := range workloads {
		// samples is indexed by figure, then kind.
		samples := make([]map[string][]float64, len(w.figures))
		for i := range samples {
			samples[i] = make(map[string][]float64)
		}
		for round := 0; round < rounds && (round == 0 || !w.once); round++ {
			// Each round starts with another kind, in case a place in the order is worth something.
			for i := range kinds {
				k := kinds[(round+i)%len(kinds)]
				if w.syncedOnly && k.name == unsynced {
					continue
				}
				values, err := b.measure(w, k)
				if err != nil {
					return fmt.Errorf("%s on %s: %w", w.name, k.name, err)
				}
				fmt.Fprintf(os.Stderr, "  %s, round %d, %s: %.5g\n", w.name, round+1, k.name, values)
				for i, value := range values {
					samples[i][k.name] = append(samples[i][k.name], value)
				}
			}
		}
		for i, f := range w.figures {
			printRow(f, kinds, samples[i])
		}
	}
	return nil
}

// measure runs a workload on a cluster of its own, with nothing else running.
func (b *bench) measure(w workload, k kind) (values []float64, err error) {
	dir, err := os.MkdirTemp(b.dir, "")
	if err != nil {
		return nil, err
	}
	s, err := k.layOut(b, k.binary, dir)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, s.close(), os.RemoveAll(dir)) }()
	if err := startAll(s); err != nil {
		return nil, err
	}
	values, err = w.run(b, s)
	if err != nil {
		for _, n := range s.nodes() {
			log, _ := os.ReadFile(n.Log) // it only adds to the error
			err = fmt.Errorf("%w\n%s ends:\n%s", err, n.Log, log[max(0, len(log)-2000):])
		}
	}
	return values, err
}
