<PAMDataset>
  <PAMRasterBand band="1">
    <Metadata>
      <MDI key="STATISTICS_MAXIMUM">165</MDI>
      <MDI key="STATISTICS_MEAN">132.105425</MDI>
      <MDI key="STATISTICS_MINIMUM">91</MDI>
      <MDI key="STATISTICS_STDDEV">27.738471669675</MDI>
      <MDI key="STATISTICS_VALID_PERCENT">100</MDI>
    </Metadata>
  </PAMRasterBand>
</PAMDataset>
