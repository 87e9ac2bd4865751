package jsapi_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"
)

func TestKeyValueStoresAreTheSameAsJetStream(t *testing.T) {
	t.Parallel()
	eachSeed(t, func(tr *trial) {
		config := jetstream.KeyValueConfig{
			Bucket: tr.stream, History: pick[uint8](tr, 1, 1, 2, 5), MaxValueSize: pick[int32](tr, 0, 0, 150),
			TTL: pick(tr, 0, time.Hour), LimitMarkerTTL: pick(tr, 0, time.Hour), Storage: pick(tr, jetstream.FileStorage, jetstream.MemoryStorage),
		}
		kv := keyValueTrial{newBucketTrial(tr, "KV_", func(ctx context.Context, js jetstream.JetStream) (jetstream.KeyValue, error) {
			return js.CreateKeyValue(ctx, config)
		})}
		tr.play([]move{{40, kv.write}, {12, kv.remove}, {20, kv.get}, {6, kv.list}, {6, kv.watch}, {1, kv.compact}, {5, kv.count}})
		kv.count()
	})
}

func TestObjectStoresAreTheSameAsJetStream(t *testing.T) {
	t.Parallel()
	eachSeed(t, func(tr *trial) {
		config := jetstream.ObjectStoreConfig{Bucket: tr.stream}
		objects := objectTrial{newBucketTrial(tr, "OBJ_", func(ctx context.Context, js jetstream.JetStream) (jetstream.ObjectStore, error) {
			return js.CreateObjectStore(ctx, config)
		})}
		tr.play([]move{{6, objects.put}, {6, objects.get}, {6, objects.change}, {2, objects.list}})
	})
}

// bucketTrial makes its calls through the stock client.
type bucketTrial[Bucket any] struct {
	*trial
	buckets map[*nats.Conn]Bucket
}

func newBucketTrial[Bucket any](tr *trial, prefix string, create func(context.Context, jetstream.JetStream) (Bucket, error)) bucketTrial[Bucket] {
	b := bucketTrial[Bucket]{tr, map[*nats.Conn]Bucket{}}
	tr.stream = prefix + tr.stream
	for _, conn := range []*nats.Conn{tr.ours, tr.theirs} {
		js, err := jetstream.New(conn, jetstream.WithDefaultTimeout(patience))
		require.NoError(tr.t, err)
		b.buckets[conn], err = create(tr.t.Context(), js)
		require.NoError(tr.t, err)
	}
	return b
}

// call requires the same result, or the same error, of both sides.
func (b bucketTrial[Bucket]) call(what string, do func(context.Context, Bucket) (any, error)) any {
	b.t.Helper()
	return same(b.trial, what, func(conn *nats.Conn) any {
		ctx, cancel := context.WithTimeout(b.t.Context(), patience)
		defer cancel()
		result, err := do(ctx, b.buckets[conn])
		require.NoError(b.t, ctx.Err(), what)
		if err != nil {
			return err.Error()
		}
		return result
	})
}

type keyValueTrial struct {
	bucketTrial[jetstream.KeyValue]
}

func (tr keyValueTrial) key() string { return pick(tr.trial, "a", "b", "c.x", "c.y", "d.x") }

func (tr keyValueTrial) keys() string {
	return pick(tr.trial, tr.key(), ">", "*", "c.*", "*.x", "none")
}

func (tr keyValueTrial) write() {
	key, value, revision := tr.key(), []byte(strings.Repeat("x", pick(tr.trial, 0, 1, 10, 60))), uint64(tr.seq())
	verb := pick(tr.trial, "put", "put", "put too much", "create", "create for an hour", "update", "update", "increment")
	written := tr.call(fmt.Sprint(verb, " ", key, " ", revision), func(ctx context.Context, kv jetstream.KeyValue) (any, error) {
		switch verb {
		case "put":
			return kv.Put(ctx, key, value)
		case "put too much":
			return kv.Put(ctx, key, make([]byte, 200))
		case "create":
			return kv.Create(ctx, key, value)
		case "create for an hour":
			return kv.Create(ctx, key, value, jetstream.KeyTTL(time.Hour))
		case "update":
			return kv.Update(ctx, key, value, revision)
		}
		entry, err := kv.Get(ctx, key)
		if err != nil {
			return nil, err
		}
		return kv.Update(ctx, key, fmt.Append(nil, entry.Revision()), entry.Revision())
	})
	if revision, ok := written.(uint64); ok {
		tr.lastSeq = int(revision)
	}
}

func (tr keyValueTrial) remove() {
	key, purge, revision := tr.key(), tr.oneIn(2), uint64(pick(tr.trial, 0, 0, tr.seq()))
	tr.call(fmt.Sprint("remove ", key, " ", purge, " ", revision), func(ctx context.Context, kv jetstream.KeyValue) (any, error) {
		if purge {
			return nil, kv.Purge(ctx, key, jetstream.LastRevision(revision))
		}
		return nil, kv.Delete(ctx, key, jetstream.LastRevision(revision))
	})
}

func (tr keyValueTrial) compact() {
	tr.call("purge deletes", func(ctx context.Context, kv jetstream.KeyValue) (any, error) {
		return nil, kv.PurgeDeletes(ctx, jetstream.DeleteMarkersOlderThan(-1))
	})
}

func describeEntry(e jetstream.KeyValueEntry) string {
	return fmt.Sprintf("%s %s at %d, %d to come: %q", e.Operation(), e.Key(), e.Revision(), e.Delta(), e.Value())
}

func (tr keyValueTrial) get() {
	key, revision := tr.key(), uint64(pick(tr.trial, 0, tr.seq()))
	tr.call(fmt.Sprint("get ", key, " ", revision), func(ctx context.Context, kv jetstream.KeyValue) (any, error) {
		entry, err := kv.GetRevision(ctx, key, revision)
		if err != nil {
			return nil, err
		}
		return describeEntry(entry), nil
	})
}

func (tr keyValueTrial) list() {
	key := tr.key()
	tr.call("keys", func(ctx context.Context, kv jetstream.KeyValue) (any, error) { return kv.Keys(ctx) })
	tr.call("history "+key, func(ctx context.Context, kv jetstream.KeyValue) (any, error) {
		entries, err := kv.History(ctx, key)
		return describeEach(entries, describeEntry), err
	})
}

// watch compares what a watcher starts with, and then that it sees a put.
func (tr keyValueTrial) watch() {
	keys := []string{tr.keys()}
	if keys[0] != ">" && keys[0] != "*" {
		keys = append(keys, "watched")
	}
	options := []jetstream.WatchOpt{
		nil, jetstream.IncludeHistory(), jetstream.IgnoreDeletes(), jetstream.MetaOnly(), jetstream.ResumeFromRevision(uint64(min(tr.seq(), tr.lastSeq))),
	}
	option := tr.IntN(len(options))
	tr.call(fmt.Sprint("watch ", keys, " with option ", option), func(ctx context.Context, kv jetstream.KeyValue) (any, error) {
		watcher, err := kv.WatchFiltered(ctx, slices.Clone(keys), options[option])
		if err != nil {
			return nil, err
		}
		var seen []string
		for entry := <-watcher.Updates(); entry != nil; entry = <-watcher.Updates() {
			seen = append(seen, describeEntry(entry))
		}
		if _, err := kv.Put(ctx, "watched", nil); err != nil {
			return nil, err
		}
		if entry := <-watcher.Updates(); entry != nil {
			seen = append(seen, describeEntry(entry))
		}
		return seen, watcher.Stop()
	})
}

func describeEach[Item any](items []Item, describe func(Item) string) (all []string) {
	for _, item := range items {
		all = append(all, describe(item))
	}
	return all
}

type objectTrial struct {
	bucketTrial[jetstream.ObjectStore]
}

func (tr objectTrial) name() string { return pick(tr.trial, "a", "b.txt", "some dir/c") }

func describeObject(o *jetstream.ObjectInfo) string {
	return fmt.Sprintf("%s %q: %d bytes in %d chunks, %s, deleted %v", o.Name, o.Description, o.Size, o.Chunks, o.Digest, o.Deleted)
}

func (tr objectTrial) put() {
	name, content := tr.name(), strings.Repeat(fmt.Sprint(tr.IntN(10)), pick(tr.trial, 0, 1, 100, 250))
	tr.call("put "+name, func(ctx context.Context, store jetstream.ObjectStore) (any, error) {
		info, err := store.Put(ctx, jetstream.ObjectMeta{Name: name, Opts: &jetstream.ObjectMetaOptions{ChunkSize: 100}}, strings.NewReader(content))
		if err != nil {
			return nil, err
		}
		return describeObject(info), nil
	})
}

func (tr objectTrial) get() {
	name := tr.name()
	tr.call("get "+name, func(ctx context.Context, store jetstream.ObjectStore) (any, error) { return store.GetString(ctx, name) })
}

func (tr objectTrial) change() {
	verb, name, other := pick(tr.trial, "delete", "rename", "link"), tr.name(), tr.name()
	tr.call(verb+" "+name+" "+other, func(ctx context.Context, store jetstream.ObjectStore) (any, error) {
		switch verb {
		case "delete":
			return nil, store.Delete(ctx, name)
		case "rename":
			return nil, store.UpdateMeta(ctx, name, jetstream.ObjectMeta{Name: other, Description: "was " + name})
		}
		info, err := store.GetInfo(ctx, name)
		if err == nil {
			_, err = store.AddLink(ctx, "link to "+other, info)
		}
		return nil, err
	})
}

func (tr objectTrial) list() {
	tr.call("list", func(ctx context.Context, store jetstream.ObjectStore) (any, error) {
		all, err := store.List(ctx, jetstream.ListObjectsShowDeleted())
		return describeEach(all, describeObject), err
	})
}

// count compares what the bucket's stream holds. The client deletes its watchers in its own time.
func (tr keyValueTrial) count() {
	tr.call("status", func(ctx context.Context, kv jetstream.KeyValue) (any, error) {
		status, err := kv.Status(ctx)
		if err != nil {
			return nil, err
		}
		s := status.(*jetstream.KeyValueBucketStatus).StreamInfo().State
		return fmt.Sprintf("%d messages from %d to %d, on %d subjects, in %d bytes", s.Msgs, s.FirstSeq, s.LastSeq, s.NumSubjects, s.Bytes), nil
	})
}
