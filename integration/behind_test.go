package integration

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/integration/internal/harness"
	"ztfs/internal/modeltest"
)

func TestATrainersStateStaysBehindAfterAStep(t *testing.T) {
	s := withFolder(harness.New(t))
	s.Run("echo state > src/optimizer.pt; echo {} > src/trainer_state.json")
	s.Run("ztfs convert src copy/; test -e copy/optimizer.pt")
	said := s.Run("ztfs convert src wide/ --dtype float64").Stderr
	assert.Contains(t, said, "left out optimizer.pt, trainer_state.json")
	s.Run("ztfs convert src renamed/ --rename s/embed/e/")
	s.Run("test -e wide/config.json -a ! -e wide/optimizer.pt -a ! -e renamed/optimizer.pt")
}

func TestAFolderMeansItsAdapterToLora(t *testing.T) {
	s := harness.New(t)
	s.WriteModel("both/model.safetensors", &model.Container{Tensors: []*model.Tensor{
		modeltest.Random("layer.weight", convert.Float32, 2, 2),
	}})
	s.WriteModel("both/adapter_model.safetensors", &model.Container{Tensors: []*model.Tensor{
		modeltest.Random("base_model.model.layer.lora_A.weight", convert.Float32, 1, 2),
		modeltest.Random("base_model.model.layer.lora_B.weight", convert.Float32, 2, 1),
	}})
	s.Write("both/adapter_config.json", []byte(`{"peft_type": "LORA", "r": 1, "lora_alpha": 1}`))
	s.Write("both/config.json", []byte(`{}`))
	s.Run("mkdir -p named/style; cp both/adapter_* named/style/")
	want := s.Run("ztfs cat both layer.weight.bin --lora both/adapter_model.safetensors").Stdout
	for _, adapter := range []string{"both", "named"} {
		assert.Equal(t, want, s.Run("ztfs cat both layer.weight.bin --lora "+adapter).Stdout)
	}
}
