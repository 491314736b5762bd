include $(sort $(wildcard $(BR2_EXTERNAL_FCFAAS_PATH)/package/*/*.mk))
