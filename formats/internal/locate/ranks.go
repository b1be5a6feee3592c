package locate

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"ztfs/formats/internal/pytorch"
	"ztfs/formats/internal/safetensors"
	"ztfs/formats/model"
)

// Each pattern for the files of ranks has three groups: before the rank's number, the number, and after it.
var (
	// torchRank matches what torch's HuggingFaceStorageWriter saves. It counts from 1.
	torchRank = regexp.MustCompile(`^(shard-)(\d{5})(-.*-)\d{5}-of-\d{5}\.safetensors$`)
	// pickledRank matches what a rank gives to torch.save. The first number counts, as in DeepSpeed's names.
	pickledRank = regexp.MustCompile(`^(.*?rank[-_]?)(\d{1,5})(.*\.(?:pt|pth|bin|ckpt))$`)
	worldSize   = regexp.MustCompile(`world_size_(\d{1,5})_`)
	// parallelRank matches the files and folders of model-parallel ranks, which do not say how tensors were split.
	parallelRank = regexp.MustCompile(
		`^(consolidated\.|[mt]p_rank_)(\d{2})((?:\.pth|_model_states\.pt|_\d+|_pp_rank_\d+)?)$`)
)

// groupRanks replaces the files of one model's ranks by the first of them.
func groupRanks(files []Candidate) (grouped []Candidate) {
	sets := map[string]int{} // positions in grouped, by the name without its numbers
	for _, c := range files {
		match, format := torchRank.FindStringSubmatch(c.base()), safetensors.RanksFormat
		if match == nil {
			match, format = pickledRank.FindStringSubmatch(c.base()), pytorch.RanksFormat
		}
		if match == nil || c.isTrainerState() {
			grouped = append(grouped, c)
			continue
		}
		key := match[1] + "/" + match[3]
		if i, known := sets[key]; known {
			grouped[i].Shards, grouped[i].Joined = append(grouped[i].Shards, c.base()), format
			continue
		}
		// A number such as that of lora_rank16.pt begins no set.
		if rank, _ := strconv.Atoi(match[2]); rank == 0 || format == safetensors.RanksFormat {
			sets[key], c.Shards = len(grouped), []string{c.base()}
		}
		grouped = append(grouped, c)
	}
	for _, i := range sets {
		grouped[i].fillRanks()
	}
	return grouped
}

// fillRanks adds the files that the names call for, so that a missing one is reported.
func (c *Candidate) fillRanks() {
	if c.Joined == nil {
		c.Shards = nil
		return
	}
	var wanted []string
	if shard, isShard := parseShardName(c.base()); isShard && c.Joined == safetensors.RanksFormat {
		// Not every rank writes to each of the model's files.
		isWritten := map[int]bool{}
		for _, name := range c.Shards {
			other, _ := parseShardName(name)
			isWritten[other.number] = true
		}
		for n := 1; n <= shard.count; n++ {
			if !isWritten[n] {
				wanted = append(wanted, shard.nth(n))
			}
		}
		c.Shards = append(c.Shards, wanted...)
	} else if size := worldSize.FindStringSubmatch(c.base()); size != nil {
		count, _ := strconv.Atoi(size[1])
		match := pickledRank.FindStringSubmatch(c.base())
		for rank := range max(count, len(c.Shards)) {
			wanted = append(wanted, fmt.Sprintf("%s%0*d%s", match[1], len(match[2]), rank, match[3]))
		}
		c.Shards = wanted
	}
}

// isOneRank reports whether all of the files are one rank's, though each of them is a share.
func (c Candidate) isOneRank() bool {
	rank := torchRank.FindStringSubmatch(c.base())
	return rank != nil && !slices.ContainsFunc(c.Shards, func(name string) bool {
		return !strings.HasPrefix(name, rank[1]+rank[2])
	})
}

// OtherRanks says why the files that c is read from are not those of all ranks. It is empty if nothing shows that.
func (f *Finder) OtherRanks(c Candidate, format *model.Format) string {
	if c.Joined != nil && c.isOneRank() {
		return "the folder has the files of only one rank; put those of all ranks in it"
	}
	if format != pytorch.Format {
		return ""
	}
	for _, name := range []string{c.Name, path.Dir(c.Name)} {
		own := parallelRank.FindStringSubmatch(path.Base(name))
		if own == nil {
			continue
		}
		entries, _ := f.list(path.Dir(name)) // What cannot be listed shows no other rank.
		for _, entry := range entries {
			other := parallelRank.FindStringSubmatch(entry.Name)
			if other != nil && other[1] == own[1] && other[0] != own[0] {
				return fmt.Sprintf("%s and %s are parts of one model that was split among ranks, and do not say how; "+
					"join them with the program that saved them, such as transformers' convert_llama_weights_to_hf.py "+
					"or Megatron's tools/checkpoint/convert.py", own[0], other[0])
			}
		}
	}
	return ""
}
