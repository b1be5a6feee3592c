package gguf

import "ztfs/formats/model"

// knownKeys lists the keys of llama.cpp by the type that it reads them as. A * stands for the
// architecture. Arrays for which it takes several types of element are left out.
var knownKeys = map[model.Type]string{
	"bool": `
		*.attention.causal *.attention.indexer.kpool_select_tail *.classifier_free_guidance *.expert_weights_norm *.hrm.prefix_lm
		*.hyper_connection.single_pass *.kda.safe_gate *.loop.varying *.norm_before_fc *.norm_before_residual *.rope.scaling.finetuned
		*.skip_loop_final_norm *.ssm.dt_b_c_rms *.swin_norm *.use_parallel_residual clip.has_audio_encoder clip.has_gen_audio_encoder
		clip.has_vision_encoder clip.use_gelu clip.use_silu prism.hadamard.gdn_v_grouped prism.hadamard.tied_output
		tokenizer.ggml.add_bos_token tokenizer.ggml.add_eos_token tokenizer.ggml.add_sep_token tokenizer.ggml.add_space_prefix
		tokenizer.ggml.clean_spaces tokenizer.ggml.dna_auto_tags tokenizer.ggml.normalizer.lowercase tokenizer.ggml.normalizer.nfc
		tokenizer.ggml.normalizer.strip_accents tokenizer.ggml.remove_extra_whitespaces`,
	"float32": `
		*.activation.situ_beta *.activation.situ_linear_beta *.adapters.router_gain *.attention.clamp_kqv
		*.attention.compress_rope_freq_base *.attention.group_norm_epsilon *.attention.layer_norm_epsilon
		*.attention.layer_norm_rms_epsilon *.attention.log_scale_alpha *.attention.max_alibi_bias *.attention.output_scale
		*.attention.qk_clip *.attention.relative_clip *.attention.scale *.attention.temperature_scale *.attention.value_scale
		*.attention.xsa_epsilon *.attn_logit_softcapping *.embedding_scale *.expert_group_scale *.expert_weights_scale
		*.final_logit_softcapping *.hyper_connection.epsilon *.hyper_connection.magnitude *.kda.gate_lower_bound *.logit_scale
		*.metis.continuation_logit_limit *.post_norm_epsilon *.residual_scale *.rope.freq_base *.rope.freq_base_spatial
		*.rope.freq_base_swa *.rope.scale_linear *.rope.scaling.alpha *.rope.scaling.attn_factor *.rope.scaling.factor
		*.rope.scaling.yarn_attn_factor *.rope.scaling.yarn_beta_fast *.rope.scaling.yarn_beta_slow *.rope.scaling.yarn_ext_factor
		*.rope.scaling.yarn_log_multiplier *.router_logit_softcapping *.ssm.norm_epsilon *.swiglu_clamp *.swiglu_clamp_exp
		*.swiglu_clamp_shexp adapter.lora.alpha clip.audio.attention.layer_norm_epsilon clip.gen.audio.attention.layer_norm_epsilon
		clip.gen.audio.sampling.penalty_repeat clip.gen.audio.sampling.temp clip.vision.attention.layer_norm_epsilon
		clip.vision.preproc_max_pixels_tolerance clip.vision.swiglu_clamp general.sampling.min_p general.sampling.mirostat_eta
		general.sampling.mirostat_tau general.sampling.penalty_repeat general.sampling.temp general.sampling.top_p
		general.sampling.xtc_probability general.sampling.xtc_threshold lilicorr.logit_scale lilicorr.vector_eps xielu.alpha_n
		xielu.alpha_p xielu.beta xielu.eps`,
	"int32": `
		*.attention.indexer.candidate_source_layer clip.gen.audio.sampling.penalty_last_n clip.gen.audio.sampling.top_k
		general.sampling.mirostat general.sampling.penalty_last_n general.sampling.top_k`,
	"string": `
		*.classifier.activation *.hidden_activation *.rope.scaling.type *.rope.section_order adapter.lora.prompt_prefix
		adapter.lora.task_name adapter.type clip.audio.projector_type clip.gen.audio.default_voice clip.gen.audio.model_variant
		clip.gen.audio.projector_type clip.projector_type clip.vision.image_resize_algo clip.vision.projector_type
		general.architecture general.author general.basename general.description general.doi general.finetune general.license
		general.license.link general.license.name general.name general.organization general.quantized_by general.repo_url
		general.sampling.sequence general.size_label general.source.doi general.source.huggingface.repository general.source.repo_url
		general.source.url general.source.uuid general.type general.url general.uuid general.version prism.hadamard.axis
		prism.hadamard.sign_mode prism.hadamard.transform tokenizer.chat_template tokenizer.ggml.metaspace.prepend_scheme
		tokenizer.ggml.model tokenizer.ggml.pre tokenizer.huggingface.json`,
	"uint32": `
		*.adapters.count *.adapters.lora_rank *.attention.decay_lora_rank *.attention.gate_lora_rank *.attention.group_norm_groups
		*.attention.head_count *.attention.head_count_kv *.attention.iclr_lora_rank *.attention.indexer.block_size
		*.attention.indexer.candidate_block_size *.attention.indexer.candidate_top_k_blocks *.attention.indexer.head_count
		*.attention.indexer.key_length *.attention.indexer.kpool *.attention.indexer.local_blocks *.attention.indexer.top_k
		*.attention.key_length *.attention.key_length_mla *.attention.key_length_mla_swa *.attention.key_length_swa
		*.attention.kv_lora_rank *.attention.kv_lora_rank_swa *.attention.kv_source_map *.attention.log_scale_floor
		*.attention.output_group_count *.attention.output_lora_rank *.attention.pass_lora_rank *.attention.q_lora_rank
		*.attention.recurrent_layers *.attention.relative_buckets_count *.attention.relative_extent *.attention.relative_length
		*.attention.shared_kv_layers *.attention.sliding_window *.attention.temperature_length *.attention.value_expert_count
		*.attention.value_expert_used_count *.attention.value_length *.attention.value_length_mla *.attention.value_length_mla_swa
		*.attention.value_length_swa *.attention.value_residual_mix_lora_rank *.attn_res.block_size *.block_count *.block_size
		*.classifier.pooling_type *.context_length *.conv_group_size *.conv_kernel_size *.convnext.block_count
		*.convnext.embedding_length *.decision.block_count *.decision.head_count *.decision.routing_block_count *.decoder_block_count
		*.decoder_start_token_id *.dense_2_feat_in *.dense_2_feat_out *.dense_3_feat_in *.dense_3_feat_out *.embedding_length
		*.embedding_length_out *.embedding_length_per_layer_input *.engram.pad_token_id *.expert_chunk_feed_forward_length
		*.expert_count *.expert_feed_forward_length *.expert_gating_func *.expert_group_count *.expert_group_used_count
		*.expert_latent_length *.expert_shared_count *.expert_shared_feed_forward_length *.expert_used_count *.experts_per_group
		*.features_length *.feed_forward_length *.full_attention_interval *.hash_layer_count *.hrm.h_cycles *.hrm.l_cycles
		*.hrm.layers_per_stack *.hyper_connection.count *.hyper_connection.low_rank *.hyper_connection.sinkhorn_iterations
		*.interleave_moe_layer_step *.kda.head_dim *.leading_dense_block_count *.loop.count *.loop.end *.loop.gate_rank *.loop.start
		*.metis.memory_length *.metis.pass_count *.metis.route_length *.moe_every_n_layers *.moe_latent_size
		*.mudd.feed_forward_length *.mudd.tap_count *.n_deepstack_layers *.nextn_predict_layers *.num_loops *.ple.conv_kernel
		*.ple.eos_token_id *.ple.heads_per_ngram *.ple.image_token_id *.ple.ngram_size *.pooling_type *.posnet.block_count
		*.posnet.embedding_length *.realtime_delay_tokens *.rescale_every_n_layers *.rope.dimension_count *.rope.dimension_count_swa
		*.rope.scaling.original_context_length *.router_hidden_size *.selector_rank *.selector_top_k *.shortconv.l_cache
		*.ssm.conv_kernel *.ssm.group_count *.ssm.inner_size *.ssm.state_size *.ssm.time_step_rank *.target_hidden_size
		*.time_decay_extra_dim *.time_mix_extra_dim *.token_shift_count *.vocab_size *.vocab_size_unpadded *.wkv.head_size
		clip.audio.attention.head_count clip.audio.attention.head_count_kv clip.audio.attention.head_dim clip.audio.block_count
		clip.audio.chunk_size clip.audio.conv_kernel_size clip.audio.embedding_length clip.audio.feed_forward_length
		clip.audio.local_block_count clip.audio.local_group_size clip.audio.max_pos_emb clip.audio.num_mel_bins
		clip.audio.projection_dim clip.audio.projector.downsample_rate clip.audio.projector.head_count
		clip.audio.projector.stack_factor clip.audio.projector.window_size clip.audio.rope_dims clip.audio.rvq.num_quantizers
		clip.audio.spk.block_count clip.audio.spk.head_count clip.audio.subsampling_factor clip.audio.window_size
		clip.gen.audio.attention.head_count clip.gen.audio.attention.head_count_kv clip.gen.audio.block_count
		clip.gen.audio.embedding_length clip.gen.audio.feed_forward_length clip.gen.audio.projection_dim
		clip.vision.attention.head_count clip.vision.attention.head_count_kv clip.vision.attention.head_dim clip.vision.block_count
		clip.vision.embedding_length clip.vision.expert_used_count clip.vision.feed_forward_length clip.vision.image_max_pixels
		clip.vision.image_min_pixels clip.vision.image_size clip.vision.max_slice_nums clip.vision.n_wa_pattern clip.vision.patch_size
		clip.vision.preproc_image_size clip.vision.preproc_max_tiles clip.vision.preproc_min_tiles clip.vision.preproc_tile_size
		clip.vision.projection_dim clip.vision.projector.query_side clip.vision.projector.scale_factor
		clip.vision.projector.window_side clip.vision.spatial_merge_size clip.vision.window_size general.alignment
		general.base_model.count general.dataset.count general.file_type general.quantization_version lilicorr.candidate_topk
		lilicorr.factor_dim lilicorr.hidden_size lilicorr.mlp_hidden_size lilicorr.num_heads lilicorr.num_layers
		prism.hadamard.block_size prism.hadamard.version tokenizer.ggml.bos_token_id tokenizer.ggml.eom_token_id
		tokenizer.ggml.eos_token_id tokenizer.ggml.eot_token_id tokenizer.ggml.fim_mid_token_id tokenizer.ggml.fim_pad_token_id
		tokenizer.ggml.fim_pre_token_id tokenizer.ggml.fim_rep_token_id tokenizer.ggml.fim_sep_token_id
		tokenizer.ggml.fim_suf_token_id tokenizer.ggml.mask_token_id tokenizer.ggml.middle_token_id tokenizer.ggml.padding_token_id
		tokenizer.ggml.prefix_token_id tokenizer.ggml.seperator_token_id tokenizer.ggml.suffix_token_id
		tokenizer.ggml.token_type_count tokenizer.ggml.unknown_token_id`,
	"array<float32>": `
		*.final_logit_sigmoid_capping clip.vision.image_mean clip.vision.image_std tokenizer.ggml.scores`,
	"array<int32>": `
		tokenizer.ggml.suppress_tokens tokenizer.ggml.token_type`,
	"array<string>": `
		*.classifier.output_labels *.decision.labels general.languages general.tags general.tensor_extra.name
		prism.hadamard.inverse_weight_names prism.hadamard.weight_names tokenizer.ggml.merges tokenizer.ggml.tokens`,
	"array<uint32>": `
		adapter.alora.invocation_tokens`,
	"array<uint64>": `
		*.ple.head_offsets *.ple.layer_multipliers`,
	"array<uint8>": `
		tokenizer.ggml.precompiled_charsmap`,
}
