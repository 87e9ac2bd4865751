// Command protogen compiles one .proto file to Go beside it, with no protoc.
// The go:generate lines run it from the tools module.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/bufbuild/protocompile"
	gengo "google.golang.org/protobuf/cmd/protoc-gen-go/internal_gengo"
	"google.golang.org/protobuf/compiler/protogen"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/pluginpb"
)

func main() {
	if len(os.Args) != 2 {
		fmt.Fprintln(os.Stderr, "usage: protogen FILE.proto, relative to the repository's root")
		os.Exit(2)
	}
	if err := generate("..", os.Args[1]); err != nil {
		fmt.Fprintln(os.Stderr, "protogen:", err)
		os.Exit(1)
	}
}

func generate(root, name string) error {
	// Descriptors are registered by file name, process-wide. The prefix keeps ours
	// apart from those of a program that embeds Holdfast.
	const prefix = "holdfast/"
	source, err := os.ReadFile(filepath.Join(root, name))
	if err != nil {
		return err
	}
	compiler := protocompile.Compiler{
		Resolver: &protocompile.SourceResolver{
			Accessor: protocompile.SourceAccessorFromMap(map[string]string{prefix + name: string(source)}),
		},
		SourceInfoMode: protocompile.SourceInfoStandard,
	}
	files, err := compiler.Compile(context.Background(), prefix+name)
	if err != nil {
		return err
	}
	plugin, err := protogen.Options{}.New(&pluginpb.CodeGeneratorRequest{
		FileToGenerate: []string{prefix + name},
		ProtoFile:      []*descriptorpb.FileDescriptorProto{protodesc.ToFileDescriptorProto(files[0])},
	})
	if err != nil {
		return err
	}
	gengo.GenerateFile(plugin, plugin.Files[0])
	response := plugin.Response()
	if response.GetError() != "" {
		return errors.New(response.GetError())
	}
	out := response.GetFile()[0]
	path := filepath.Join(root, filepath.Dir(name), filepath.Base(out.GetName()))
	return os.WriteFile(path, []byte(out.GetContent()), 0o644)
}
