package jsapi_test

import (
	"fmt"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker/brokertest"
)

// onBoth runs a benchmark on one node, and on one JetStream server.
func onBoth(b *testing.B, run func(*testing.B, jetstream.JetStream)) {
	for name, start := range map[string]func(testing.TB) string{
		"holdfast":  func(t testing.TB) string { return brokertest.Start(t).URL() },
		"jetstream": startJetStream,
	} {
		b.Run(name, func(b *testing.B) {
			js, err := jetstream.New(connect(b, start(b)))
			require.NoError(b, err)
			run(b, js)
		})
	}
}

func BenchmarkCreateKeyValue(b *testing.B) {
	onBoth(b, func(b *testing.B, js jetstream.JetStream) {
		for i := 0; b.Loop(); i++ {
			_, err := js.CreateKeyValue(b.Context(), jetstream.KeyValueConfig{Bucket: fmt.Sprint(i)})
			require.NoError(b, err)
		}
	})
}

// BenchmarkObjectGet is mostly the cost of making and deleting an ordered consumer.
func BenchmarkObjectGet(b *testing.B) {
	onBoth(b, func(b *testing.B, js jetstream.JetStream) {
		objects, err := js.CreateObjectStore(b.Context(), jetstream.ObjectStoreConfig{Bucket: "o"})
		require.NoError(b, err)
		_, err = objects.PutBytes(b.Context(), "file", make([]byte, 1024))
		require.NoError(b, err)
		for b.Loop() {
			_, err := objects.GetBytes(b.Context(), "file")
			require.NoError(b, err)
		}
	})
}

// BenchmarkKeyValueGet has many callers read one bucket.
func BenchmarkKeyValueGet(b *testing.B) {
	const keys, callersPerCore = 100, 32
	onBoth(b, func(b *testing.B, js jetstream.JetStream) {
		kv, err := js.CreateKeyValue(b.Context(), jetstream.KeyValueConfig{Bucket: "b"})
		require.NoError(b, err)
		for i := range keys {
			_, err := kv.Put(b.Context(), fmt.Sprint(i), make([]byte, 128))
			require.NoError(b, err)
		}
		b.SetParallelism(callersPerCore)
		b.ResetTimer()
		b.RunParallel(func(pb *testing.PB) {
			for i := 0; pb.Next(); i++ {
				if _, err := kv.Get(b.Context(), fmt.Sprint(i%keys)); err != nil {
					b.Error(err)
				}
			}
		})
	})
}
