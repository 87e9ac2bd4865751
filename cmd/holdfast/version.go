package main

import (
	"encoding/json"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/cluster/natsnet"
	"github.com/holdfast/holdfast/internal/release"
)

type version struct {
	Version      string `json:"version"`
	PeerProtocol int    `json:"peer_protocol"`
	NATSServer   string `json:"nats_server"`
	Go           string `json:"go"`
	Platform     string `json:"platform"`
}

func currentVersion() version {
	v := version{
		Version: release.Version(), PeerProtocol: natsnet.Version,
		Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH,
	}
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, module := range build.Deps {
			if module.Path == "github.com/nats-io/nats-server/v2" {
				v.NATSServer = module.Version
			}
		}
	}
	return v
}

func (v version) String() string {
	return fmt.Sprintf("holdfast %s (peer protocol %d, nats-server %s, %s, %s)", v.Version, v.PeerProtocol, v.NATSServer, v.Go, v.Platform)
}

func versionCommand() *cobra.Command {
	var asJSON bool
	command := &cobra.Command{
		Use:     "version",
		Short:   "Print the version of this program and of its peer protocol",
		Example: "  holdfast version --json",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if asJSON {
				return json.NewEncoder(command.OutOrStdout()).Encode(currentVersion())
			}
			_, err := fmt.Fprintln(command.OutOrStdout(), currentVersion())
			return err
		},
	}
	command.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return command
}
