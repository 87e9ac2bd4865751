package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/internal/wire"
)

// restoreChoice is the flags that say which of a backup's queues to restore, and as what.
type restoreChoice struct {
	// queues is empty for all.
	queues []string
	as     string
	// subjects, unless nil, replaces those that the queue captured.
	subjects *[]string
}

func (c *restoreChoice) register(command *cobra.Command) *cobra.Command {
	flags := command.Flags()
	flags.Var(flagValue{"name", "", func(name string) error {
		if !slices.Contains(c.queues, name) {
			c.queues = append(c.queues, name)
		}
		return wire.CheckQueueName(name)
	}}, "queue", "restore only this queue; may be repeated")
	flags.Var(parsedFlag("name", "", &c.as, func(name string) (string, error) { return name, wire.CheckQueueName(name) }),
		"as", "give the one queue this name")
	flags.Var(listFlag("subjects", &c.subjects, func(text string) (string, error) { return text, nil }),
		"subjects", `have the one queue capture these in place of its own, joined by commas; "" is none`)
	command.PreRunE = func(*cobra.Command, []string) error {
		if c.forOneQueue() && len(c.queues) > 1 {
			return errors.New("--as and --subjects are for one queue; give --queue once")
		}
		return wire.Settings{Subjects: c.subjects}.Conf().Check()
	}
	return command
}

func (c *restoreChoice) forOneQueue() bool { return c.as != "" || c.subjects != nil }

func (c *restoreChoice) includes(queue string) bool {
	return len(c.queues) == 0 || slices.Contains(c.queues, queue)
}

// name is what a queue of the backup is restored as.
func (c *restoreChoice) name(queue string) string { return cmp.Or(c.as, queue) }

// check refuses a choice that does not fit the backup's queues.
func (c *restoreChoice) check(saved map[string]*contents) error {
	held := "it has no queues"
	if len(saved) > 0 {
		held = fmt.Sprintf("it has %s: %s", plural(len(saved), "queue"), excerpt(strings.Join(slices.Sorted(maps.Keys(saved)), ", "), 400))
	}
	for _, queue := range c.queues {
		if saved[queue] == nil {
			return fmt.Errorf("the backup has no queue %q; %s", queue, held)
		}
	}
	if c.forOneQueue() && len(c.queues) == 0 && len(saved) != 1 {
		return usagef("--as and --subjects are for one queue, so choose it with --queue; %s", held)
	}
	return nil
}

// withSubjects changes what the queue of a First page captures, and keeps every other setting as it is.
func withSubjects(page wire.BackupPage, subjects []string) (wire.BackupPage, error) {
	var spec, settings map[string]json.RawMessage
	err := json.Unmarshal(page.Settings, &spec)
	if err == nil {
		err = json.Unmarshal(spec["settings"], &settings)
	}
	if err != nil || settings == nil {
		return page, errors.New("its settings are malformed, or are a newer program's")
	}
	settings["subjects"] = wire.Encode(subjects)
	spec["settings"] = wire.Encode(settings)
	page.Settings = wire.Encode(spec)
	return page, nil
}
